"""DALI's JPEG decoder, as the backends and the doctor call it."""

from typing import Any


def decode_whole(dali: Any, files: Any, gpu: bool) -> Any:
    """As stored, and with interpolated chroma like libjpeg's.

    No region is asked for on a GPU. With this upsampling and an nvJPEG before 13.2, that would send every photo with
    subsampled chroma to the CPU.
    """
    device = "mixed" if gpu else "cpu"
    return dali.fn.decoders.image(files, device=device, jpeg_fancy_upsampling=True, **_as_stored(dali, "Image"))


def decode_window(dali: Any, files: Any, window: dict[str, Any], gpu: bool) -> Any:
    if gpu:
        return dali.fn.slice(decode_whole(dali, files, gpu), **window)
    return dali.fn.decoders.image_slice(files, **window, **_as_stored(dali, "ImageSlice"))


def _as_stored(dali: Any, operator: str) -> dict[str, bool]:
    """Older decoders lack the argument, and never turn an image."""
    turns = "adjust_orientation" in dali.backend.GetSchema(f"decoders__{operator}").GetArgumentNames()
    return {"adjust_orientation": False} if turns else {}
