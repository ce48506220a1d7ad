"""What happens to an image between its file and its batch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from lightning_fastload.core.checks import check_choice, check_flag, check_int, check_number
from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.vision.recipes.timm_strings import parse_policy
from lightning_fastload.vision.steps.sequence import LARGEST_SIDE

_FILTERS = ("bilinear", "bicubic")
_MOST_ERASED_BOXES = 32


@dataclass(frozen=True)
class ImageRecipe:
    """Crop, augmentation and normalisation, with timm's names and meanings. Every backend applies the same.

    Training runs: crop, flips, `auto_augment`, colour jitter, greyscale, blur, normalisation, erasing, mixing.
    Evaluation runs: resize, centre crop, normalisation.

    Args:
        size: The side of the output, or its (height, width).
        interpolation: "bilinear" or "bicubic". Both are antialiased.
        train_interpolation: The same for training, or "random" for either. By default `interpolation`.
        crop_pct: Evaluation resizes to `size / crop_pct` before it crops the centre.
        crop_mode: How evaluation resizes: "center" by the short side, "squash" by both, "border" by the long side.
        mean: Subtracted per channel, on a scale of 0 to 1.
        std: The divisor per channel.
        scale: The range of the training crop's share of the image's area.
        ratio: The range of the training crop's width over its height.
        hflip: The probability of a horizontal flip.
        vflip: The probability of a vertical flip.
        color_jitter: One strength for brightness, contrast and saturation; or one for each, and optionally for hue.
            As in timm, any `auto_augment` but "3a" replaces it.
        auto_augment: A RandAugment string such as "rand-m9-mstd0.5-inc1", with the keys m, n, p, mstd, mmax and inc.
            Or one of the policies "original", "originalr", "v0", "v0r" and "3a", with the key mstd.
        re_prob: The probability of random erasing.
        re_mode: The erased area's fill: "const" for zero, "rand" for one random colour, "pixel" for noise.
        mixup: Mixup's alpha; 0 turns it off.
        cutmix: CutMix's alpha; 0 turns it off. With both, each batch takes one of them.
        exif: Whether images are turned upright as their EXIF orientation says.
        dtype: "float32", "float16", "bfloat16", or "uint8" for pixels that are not normalised.
        channels_last: Whether the batch, still shaped (N, C, H, W), is stored channels-last.
        color_jitter_prob: The probability of `color_jitter`. By default it always applies.
        grayscale_prob: The probability that an image turns grey.
        gaussian_blur_prob: The probability of a blur with a sigma from 0.1 to 2.
        re_count: The most boxes that erasing takes from one image.
        train_crop_mode: "rrc" is the random resized crop. "rkrc" and "rkrr" resize by the short side, with a slight
            random `scale` and `ratio`, and then crop centrally or at random. What is missing is mirrored.
        mixup_prob: The share of batches that `mixup` or `cutmix` mixes.
        mixup_switch_prob: With both of them, the share of CutMix.

    Raises:
        FastloadError: If an option is malformed. The message names it.
    """

    size: int | tuple[int, int] = 224
    interpolation: str = "bilinear"
    train_interpolation: str | None = None
    crop_pct: float = 0.875
    crop_mode: str = "center"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    hflip: float = 0.5
    vflip: float = 0.0
    color_jitter: float | tuple[float, ...] | None = None
    auto_augment: str | None = None
    re_prob: float = 0.0
    re_mode: str = "const"
    mixup: float = 0.0
    cutmix: float = 0.0
    exif: bool = True
    dtype: str = "float32"
    channels_last: bool = False
    color_jitter_prob: float | None = None
    grayscale_prob: float = 0.0
    gaussian_blur_prob: float = 0.0
    re_count: int = 1
    train_crop_mode: str = "rrc"
    mixup_prob: float = 1.0
    mixup_switch_prob: float = 0.5

    def __post_init__(self) -> None:
        normalised = {
            "size": _size(self.size),
            "crop_pct": check_number("crop_pct", self.crop_pct, 0.1, 2),
            "mean": _numbers("mean", self.mean, (3,), 0, 1),
            "std": _numbers("std", self.std, (3,), 1e-6),
            "scale": _range("scale", self.scale, 1),
            "ratio": _range("ratio", self.ratio, float("inf")),
            "color_jitter": _jitter(self.color_jitter),
            "dtype": str(self.dtype).removeprefix("torch."),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)
        check_choice("interpolation", self.interpolation, _FILTERS)
        if self.train_interpolation is not None:
            check_choice("train_interpolation", self.train_interpolation, (*_FILTERS, "random"))
        check_choice("crop_mode", self.crop_mode, ("center", "squash", "border"))
        check_choice("re_mode", self.re_mode, ("const", "rand", "pixel"))
        check_choice("dtype", self.dtype, ("float32", "float16", "bfloat16", "uint8"))
        check_choice("train_crop_mode", self.train_crop_mode, ("rrc", "rkrc", "rkrr"))
        check_number("re_count", check_int("re_count", self.re_count, 1), 1, _MOST_ERASED_BOXES)
        for name in ("hflip", "vflip", *(each.name for each in fields(self) if each.name.endswith("_prob"))):
            if name != "color_jitter_prob" or self.color_jitter_prob is not None:
                check_number(name, getattr(self, name), 0, 1)
        for name in ("mixup", "cutmix"):
            check_number(name, getattr(self, name), 0)
        for name in ("exif", "channels_last"):
            check_flag(name, getattr(self, name))
        if self.auto_augment is not None:
            parse_policy(self.auto_augment)
        for name in ("re_prob", "mixup", "cutmix"):
            if self.dtype == "uint8" and getattr(self, name):
                raise ConfigError(f"{name} acts on normalised pixels, which dtype='uint8' lacks. Use a float dtype.")
        for name, matters, reason in (
            ("re_mode", self.re_prob, "while re_prob is 0"),
            ("re_count", self.re_prob, "while re_prob is 0"),
            ("std", self.dtype != "uint8", "with dtype='uint8', which is not normalised"),
            ("color_jitter_prob", self.jitters, "while no color_jitter applies"),
            ("mixup_prob", self.mixes, "while mixup and cutmix are 0"),
            ("mixup_switch_prob", self.mixup and self.cutmix, "unless both mixup and cutmix are on"),
        ):
            if getattr(self, name) != getattr(ImageRecipe, name) and not matters:
                warnings.warn(f"{name} has no effect {reason}.", FastloadWarning, stacklevel=3)

    @classmethod
    def from_timm(cls, name: str, *, test: bool = False, **overrides: Any) -> "ImageRecipe":
        """The size, interpolation, crop and statistics that a timm model was trained with. Downloads nothing.

        With `test`, the size and crop at which the model is best evaluated, for `eval_recipe=`.
        """
        import timm

        try:
            config = timm.get_pretrained_cfg(name.removeprefix("hf_hub:").removeprefix("hf-hub:").removeprefix("timm/"))
        except RuntimeError as error:
            raise ConfigError(f"timm does not know the model {name!r}: {error}") from error
        if config is None:
            raise ConfigError(f"timm does not know the model {name!r}. `timm.list_pretrained()` lists its models.")
        unknown = sorted(overrides.keys() - {each.name for each in fields(cls)})
        if unknown:
            raise ConfigError(f"Unknown recipe option(s): {', '.join(unknown)}.")
        height, width = ((test and config.test_input_size) or config.input_size)[1:]
        options = {key: getattr(config, key) for key in ("interpolation", "crop_mode", "mean")}
        options["crop_pct"] = (test and config.test_crop_pct) or config.crop_pct
        options["size"] = height if height == width else (height, width)
        recipe = cls(**options | overrides)
        if "std" not in overrides:  # Set late, since the model's own deserves no warning beside dtype="uint8".
            object.__setattr__(recipe, "std", _numbers("std", config.std, (3,), 1e-6))
        if "size" not in overrides and (config.test_input_size or config.input_size)[1:] != (height, width):
            object.__setattr__(recipe, "_test_size", (name, config.test_input_size))
        return recipe

    def mention_test_size(self) -> None:
        """For a recipe from `from_timm` that is about to evaluate a model which is published at another size."""
        if (known := vars(self).get("_test_size")) is not None:
            name, (_, height, width) = known
            message = (
                f"{name} is evaluated at its training size, but its published results are for {height} x {width}. "
                f"For that, pass eval_recipe=ImageRecipe.from_timm({name!r}, test=True)."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)

    @property
    def shape(self) -> tuple[int, int]:
        """The output's height and width."""
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def mean_colour(self) -> tuple[int, ...]:
        return tuple(round(255 * channel) for channel in self.mean)

    @property
    def padding_colour(self) -> tuple[int, ...]:
        """What surrounds an evaluation image that is smaller than the output."""
        return self.mean_colour if self.crop_mode == "border" else (0, 0, 0)

    @property
    def jitters(self) -> bool:
        return bool(self.color_jitter) and (not self.auto_augment or self.auto_augment.startswith("3a"))

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)


# Checkpoints pickle recipes under this name, and torch's list of safe globals compares names.
ImageRecipe.__module__ = "lightning_fastload.image.recipe"


def _size(size: Any) -> int | tuple[int, ...]:
    is_pair = isinstance(size, Sequence) and not isinstance(size, str) and len(size) == 2
    sides = tuple(
        check_int("size, or each of its height and width,", side, 1) for side in (size if is_pair else [size])
    )
    if max(sides) > LARGEST_SIDE:
        raise ConfigError(f"size may be at most {LARGEST_SIDE}, not {size!r}.")
    return sides if is_pair else sides[0]


def _numbers(name: str, values: Any, counts: tuple[int, ...], low: float, high: float = float("inf")) -> Any:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) not in counts:
        raise ConfigError(f"{name} must be {' or '.join(map(str, counts))} numbers, not {values!r}.")
    return tuple(check_number(f"Each value of {name}", value, low, high) for value in values)


def _range(name: str, values: Any, most: float) -> tuple[float, float]:
    low, high = _numbers(name, values, (2,), 1e-6, most)
    if low > high:
        raise ConfigError(f"{name} must be (lowest, highest), not {values!r}.")
    return low, high


def _jitter(jitter: Any) -> float | tuple[float, ...] | None:
    if jitter is None:
        return None
    if not isinstance(jitter, Sequence):
        return check_number("color_jitter", jitter, 0)
    strengths = _numbers("color_jitter", jitter, (3, 4), 0)
    for hue in strengths[3:]:
        check_number("The hue in color_jitter", hue, 0, 0.5)
    return strengths
