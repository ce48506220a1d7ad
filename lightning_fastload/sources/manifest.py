"""A table of samples with options. Importing this module is cheap: pandas is loaded only to read the table."""

import os
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from string import Formatter
from typing import Any

from lightning_fastload.core.checks import check_choice
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.targets import TARGET_KINDS, TargetKind

_FIRST_OPTIONS = 8


@dataclass(eq=False, repr=False)
class Manifest:
    """A table with one row per sample, for when its columns are not simply `path`, `label` and `split`.

    Args:
        path: A CSV, TSV, JSON Lines or Parquet file, a text list of `path label` lines, or a pandas DataFrame.
            Or shards, Parquet files, a folder with metadata or a `datasets.Dataset`, to choose among their columns.
        root: The folder or URL where relative paths start. By default the table's own folder; for a DataFrame the
            working directory.
        path_column: The column with each sample's file.
        label_columns: The column with the target, or one column per label or quantity. An empty list: no targets.
        label_separator: What separates several labels within one cell.
        split_column: The column that says "train", "val", "test" or "predict". With `fold`, the column of folds.
        fold: Rows with this value in the column `fold` are for validation, and those of other folds for training.
        target_kind: Whether targets are one "class", a "multilabel" set or "regression" values. By default the values
            decide, and integers are classes.
        path_template: Builds each path from columns, as in "train/{id}.jpg".
        start_column: For videos, the column with the second at which each row's segment begins.
        end_column: The same for its end. Without one of the two, the segment reaches to the video's start or end.
    """

    path: Any
    root: str | Path | None = None
    _: KW_ONLY
    path_column: str | None = None
    label_columns: str | list[str] | None = None
    label_separator: str | None = None
    split_column: str | None = None
    fold: int | str | None = None
    target_kind: TargetKind | None = None
    path_template: str | None = None
    start_column: str | None = None
    end_column: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.path, os.PathLike):
            self.path = os.fspath(self.path)
        if not (isinstance(self.path, str | list | tuple) or is_frame(self.path) or is_hub_dataset(self.path)):
            raise ConfigError(f"A Manifest takes a path, a DataFrame or a Dataset, not {type(self.path).__name__}.")
        if self.path_template is not None and (self.path_column is not None or not self.template_columns()):
            raise ConfigError(
                'path_template names columns in braces, as in "train/{id}.jpg", and takes the place of path_column.'
            )
        self.start_column, self.end_column = (
            None if name is None else str(name) for name in (self.start_column, self.end_column)
        )
        if self.root is not None:
            self.root = os.fspath(self.root)
        if self.label_columns is not None:
            several = not isinstance(self.label_columns, str | int)
            self.label_columns = [str(name) for name in self.label_columns] if several else [str(self.label_columns)]
        if self.label_separator is not None:
            if not isinstance(self.label_separator, str) or not self.label_separator:
                raise ConfigError(f"label_separator must be text such as ';', not {self.label_separator!r}.")
            if len(self.label_columns or [""]) > 1 or self.target_kind == "class":
                raise ConfigError('label_separator goes with neither several label_columns nor target_kind="class".')
        if self.target_kind is not None:
            check_choice("target_kind", self.target_kind, TARGET_KINDS)

    def __repr__(self) -> str:
        """It is part of the key of a stored index, so later options show only where they are set."""
        from lightning_fastload.sources.storage.signed import unsigned  # It imports NumPy.

        options = [(each.name, getattr(self, each.name)) for each in fields(self)]
        shown = [*options[:_FIRST_OPTIONS], *(pair for pair in options[_FIRST_OPTIONS:] if pair[1] is not None)]
        texts = (f"{name}={unsigned(value)!r}" for name, value in shown)
        return f"{type(self).__qualname__}({', '.join(texts)})"

    @property
    def chooses_splits(self) -> bool:
        return self.split_column is not None or self.fold is not None

    def template_columns(self) -> list[str]:
        try:
            return [name for _, name, _, _ in Formatter().parse(self.path_template or "") if name is not None]
        except (ValueError, TypeError) as error:
            raise ConfigError(f"path_template {self.path_template!r} is malformed: {error}.") from None


def is_frame(value: object) -> bool:
    return _derives_from(value, "pandas", ("DataFrame",))


def is_hub_dataset(value: object) -> bool:
    return _derives_from(value, "datasets.", ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"))


def _derives_from(value: object, package: str, names: tuple[str, ...]) -> bool:
    return any(kind.__name__ in names and kind.__module__.startswith(package) for kind in type(value).__mro__)
