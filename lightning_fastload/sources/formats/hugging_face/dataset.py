"""A `datasets.Dataset` or `DatasetDict`. Workers need neither that library nor a copy of the data."""

import sys
import warnings
from typing import Any

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.hugging_face.splits import check_one_division, hub_split
from lightning_fastload.sources.manifest import is_hub_dataset
from lightning_fastload.sources.part import Part


class DatasetFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        return is_hub_dataset(source.given)

    def read(self, source: Source) -> dict[str, Part]:
        from lightning_fastload.sources.formats.hugging_face.arrow import read_dataset  # It imports pyarrow.

        is_whole = not isinstance(source.given, dict)
        datasets = {source.split or "train": source.given} if is_whole else _by_split(source.given, source.split)
        check_one_division(source.options, datasets)
        parts: dict[str, Part] = {}
        for split, dataset in datasets.items():
            if not isinstance(dataset, sys.modules["datasets"].Dataset):
                raise ConfigError(
                    "A streaming dataset has no length and no order to resume. Pass its URL instead, as in "
                    '"hf://datasets/OWNER/NAME", with shuffle="shards".'
                )
            parts |= read_dataset(source, dataset, split, may_divide=len(datasets) == 1)
        return parts


def _by_split(datasets: dict[Any, Any], wanted: str | None) -> dict[str, Any]:
    names, found = list(map(str, datasets)), {}
    for name, dataset in zip(names, datasets.values(), strict=True):
        split = hub_split(name, names) or ("train" if len(names) == 1 else None)
        if split is None or split in found:
            message = f"The split {name!r} of the DatasetDict is left out. A mapping of your own can give it a place."
            warnings.warn(message, FastloadWarning, stacklevel=2)
        else:
            found[split] = dataset
    if not found:
        raise ConfigError(f"The DatasetDict has the splits {names}. Pass a mapping from our splits to its datasets.")
    return {wanted: found[wanted]} if wanted in found else found
