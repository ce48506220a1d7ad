"""An object's polygons or run lengths: as bytes in an index, and as a mask."""

import json
import warnings
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.vision.geometry import Size

_POLYGONS, _RUNS, _MALFORMED = b"P", b"R", b"?"


def packed_shape(segmentation: Any) -> bytes:
    """From COCO's form. Polygons become doubles: how many there are, their lengths, and their coordinates."""
    if not segmentation:
        return b""
    if isinstance(segmentation, dict):
        return _RUNS + json.dumps([segmentation.get("size"), segmentation.get("counts")]).encode()
    try:
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        numbers = array("d", [len(polygons), *map(len, polygons)])
        for polygon in polygons:
            numbers.fromlist(polygon)
    except (TypeError, OverflowError):
        return _MALFORMED
    return _POLYGONS + numbers.tobytes()


def rasterised(shape: bytes, size: Size, are_shares: bool) -> NDArray[np.uint8]:
    """(H, W) of 0 and 1. Raises `ValueError` with the reason."""
    from pycocotools import mask as coco

    width, height = size
    if shape[:1] == _RUNS:
        declared, counts = json.loads(shape[1:])
        runs = _runs(declared, counts, size)
        encoded = coco.frPyObjects(runs, height, width) if isinstance(runs["counts"], list) else runs
    elif shape[:1] == _POLYGONS:
        if not (polygons := _polygons(np.frombuffer(shape[1:]), size, are_shares)):
            return np.zeros(size, np.uint8).T
        encoded = coco.merge(coco.frPyObjects(polygons, height, width))
    else:
        raise ValueError("its segmentation is neither polygons nor run lengths" if shape else "it has no segmentation")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # NumPy's, about how pycocotools hands the array over.
        return coco.decode(encoded)


def _polygons(numbers: NDArray[np.float64], size: Size, are_shares: bool) -> list[list[float]]:
    count = int(numbers[0])
    lengths, coordinates = numbers[1 : 1 + count].astype(np.int64), numbers[1 + count :]
    if (lengths % 2).any():
        raise ValueError("its polygon has an odd number of coordinates")
    points = coordinates.reshape(-1, 2) * (size if are_shares else 1)
    # The library walks along each edge in fifths of a pixel, however long that is.
    if not (np.abs(points) <= 3 * max(size)).all():
        raise ValueError("its polygon has a point that is not finite, or lies far outside the picture")
    # It would take two points for a box.
    return [each.ravel().tolist() for each in np.split(points, lengths.cumsum()[:-1] // 2) if len(each) > 2]


def _runs(declared: Any, counts: Any, size: Size) -> dict[str, Any]:
    if declared != [size[1], size[0]]:
        raise ValueError(f"its run lengths have the size {declared!r:.40}, and the picture has {[size[1], size[0]]}")
    is_list = isinstance(counts, list) and all(type(each) is int and each >= 0 for each in counts)
    # The library checks neither, and would read past the text's end or leave the rest of the mask unwritten.
    if (sum(counts) if is_list else _sum_of_compressed(counts)) != size[0] * size[1]:
        raise ValueError("its run lengths are malformed, or do not add up to the picture")
    return {"size": declared, "counts": counts}


def _sum_of_compressed(counts: Any) -> int | None:
    """A character holds five bits and whether more follow. From the fourth on, runs differ from the last but one."""
    if not (isinstance(counts, str) and counts and counts.isascii()):
        return None
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes < 32)
    if codes.min() < 0 or codes.max() > 63 or codes[-1] >= 32 or (lengths := np.diff(ends, prepend=-1)).max() > 6:
        return None
    starts = ends + 1 - lengths
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs -= (codes[ends] >> 4) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return int(runs.sum()) if runs.min() >= 0 else None
