"""What each step draws, against what torchvision's own transform draws."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision.transforms import v2

from lightning_fastload.core.keys import keys_at
from lightning_fastload.vision.recipes.compose import read_compose
from tests.vision.recipes.oracle import as_policy_op, parameters

COUNT = 1500
KEYS = keys_at(11, np.arange(COUNT))
SIZE = (90, 60)
SIZES = np.full((COUNT, 2), SIZE)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_alike(ours, theirs, name=""):
    ours, theirs = (np.array(values, float).reshape(len(values), -1).round(4) for values in (ours, theirs))
    for column in range(ours.shape[1]):
        assert stats.ks_2samp(ours[:, column], theirs[:, column], method="asymp").pvalue > 1e-4, (name, column)


def numbers(drawn):
    """By name, with -9 for a value that is absent."""
    drawn = {name: value for name, value in drawn.items() if name not in ("v", "needs_crop", "needs_pad")}
    if "channel_permutation" in drawn:
        drawn["channel_permutation"] = (
            [-9] * 3 if drawn["channel_permutation"] is None else drawn["channel_permutation"]
        )
        drawn["contrast_before"] = drawn["contrast_before"] and drawn["contrast_factor"] is not None
    return {name: np.ravel(-9 if value is None else np.asarray(value)) for name, value in drawn.items()}


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomResizedCrop(32, (0.05, 0.4), (0.5, 3)),
        v2.RandomResize(20, 27),
        v2.RandomShortestSize((30, 40, 55), 70),
        v2.ScaleJitter((100, 40)),
        v2.RandomZoomOut(p=1),
        v2.RandomCrop(50, padding=(1, 2, 9, 5)),
        v2.RandomCrop((70, 80), pad_if_needed=True),
        v2.RandomRotation((-5, 30)),
        v2.RandomAffine(15, (0.05, 0.2), (0.5, 2), (-3, 9, 1, 2)),
        v2.RandomPerspective(0.4, p=1),
        v2.ColorJitter(0.4, (0.1, 0.5), 1.5, 0.1),
        v2.RandomPhotometricDistort(p=0.3),
        v2.GaussianBlur(5, (0.3, 1.2)),
        v2.RandomErasing(1, (0.1, 0.3), (0.5, 2)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_parameters(transform):
    part, image = read_compose(v2.Compose([transform])).parts[0], Image.new("RGB", SIZE)
    ours = list(map(numbers, parameters(transform, part, KEYS, SIZES)))
    theirs = [numbers(transform.make_params([image])) for _ in range(COUNT)]
    assert ours[0].keys() == theirs[0].keys()
    for name in theirs[0]:
        assert_alike([each[name] for each in ours], [each[name] for each in theirs], name)


@pytest.mark.parametrize(
    "policy",
    [v2.TrivialAugmentWide(11), v2.RandAugment(3, 12), *map(v2.AutoAugment, v2.AutoAugmentPolicy)],
    ids=lambda policy: type(policy).__name__,
)
def test_policies(policy, monkeypatch):
    ours, theirs, image = defaultdict(list), defaultdict(list), Image.new("RGB", SIZE)
    for name, magnitude in map(as_policy_op, read_compose(v2.Compose([policy])).parts[0].ops(KEYS, SIZES).flat):
        ours[name].append(magnitude)

    def note(self, image, name, magnitude, **_):
        theirs[name].append(int(magnitude) if "Translate" in name else magnitude)
        return image

    monkeypatch.setattr(type(policy), "_apply_image_or_video_transform", note)
    for _ in range(COUNT):
        policy(image)
    names = sorted((ours.keys() | theirs.keys()) - {"Identity"})
    counts = [[len(each[name]) for name in names] for each in (ours, theirs)]
    assert stats.chi2_contingency(counts).pvalue > 1e-4
    assert sum(counts[0]) == pytest.approx(sum(counts[1]), rel=0.06)
    for name in names:
        assert_alike(ours[name], theirs[name], name)


def test_chances_multiply_and_choices_exclude_each_other():
    choice = v2.RandomChoice([v2.RandomInvert(1), v2.RandomEqualize(0.5), v2.GaussianBlur(3)], p=[1, 2, 5])
    compose = v2.Compose([v2.RandomApply([choice, v2.Grayscale(3)], 0.8), v2.RandomAutocontrast(0.3)])
    inverts, equalises, blurs, greys, stretches = read_compose(compose).steps[1].draw(KEYS, 0, SIZES)["code"].T > 0
    shares = np.mean([inverts, equalises, blurs, greys, stretches, greys & stretches], axis=1)
    np.testing.assert_allclose(shares, [0.1, 0.1, 0.5, 0.8, 0.3, 0.24], atol=0.04)
    assert (np.sum([inverts, equalises, blurs], axis=0) <= greys).all()


def test_flips_are_independent():
    steps = read_compose(v2.Compose([v2.RandomHorizontalFlip(0.3), v2.RandomVerticalFlip(0.6)]))
    across, down = np.array([cue.geometry.flips for cue in steps.cues(KEYS, SIZES)]).T
    np.testing.assert_allclose(np.mean([across, down, across & down], axis=1), [0.3, 0.6, 0.18], atol=0.04)


@pytest.mark.parametrize("mixer", [v2.MixUp(alpha=0.2), v2.CutMix(alpha=1.5)], ids=repr)
def test_mixing(mixer):
    (mix,) = (part for part in read_compose(v2.Compose([v2.ConvertImageDtype(), mixer])).parts if part.is_random)
    ours = [mix.draw(KEYS[:1], key, SIZES) for key in KEYS.tolist()]
    theirs = [mixer.make_params([torch.empty(1, 3, *SIZE[::-1])]) for _ in range(COUNT)]
    assert_alike([each.kept for each in ours], [each.get("lam", each.get("lam_adjusted")) for each in theirs])
    if ours[0].box:
        assert_alike([np.take(each.box, [1, 0, 3, 2]) for each in ours], [each["box"] for each in theirs])
