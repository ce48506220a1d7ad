"""Which columns of an Arrow table hold the files, the labels and the fields, and what they come to."""

import json
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.fields import ColumnField, Field
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.formats.manifests.names import FOLD_NAMES, LABEL_NAMES, SPLIT_NAMES
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import wants_videos
from lightning_fastload.tables.labels import Labels

_FILE_COLUMNS = {
    "Image": ("image", "img", "jpg", "jpeg", "png", "webp", "image_bytes", "image_data", "bytes", "content", "data"),
    "Video": ("video", "mp4", "video_bytes", "bytes", "content", "data"),
}
_ROW = "\0row"


def features_of(schema: pa.Schema) -> dict[str, Any]:
    """What `datasets` says about each column, if it wrote the table."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, LookupError, ValueError):
        return {}


def holds_files(kind: pa.DataType) -> bool:
    return _is_binary(kind) or (pa.types.is_struct(kind) and any(part.name == "bytes" for part in kind))


def file_column(schema: pa.Schema, features: dict[str, Any], source: Source, where: str) -> str | None:
    found = [column.name for column in schema if holds_files(column.type)]
    if (chosen := source.options.path_column) is not None:
        return chosen if chosen in found else None
    wanted = "Video" if wants_videos(source.suffixes) else "Image"
    found = [
        name
        for name in found
        if name not in source.fields
        and _type_of(features.get(name)) in (wanted, "Value", None)
        and (pa.types.is_struct(schema.field(name).type) or name.lower() in _FILE_COLUMNS[wanted])
    ]
    usual = [name for name in found if name.lower() in _FILE_COLUMNS[wanted][:2]]
    if len(found) > 1 and len(usual) != 1:
        raise DataError(f"{where} has files in the columns {found}. Choose one with Manifest(..., path_column=...).")
    return next(iter(usual or found), None)


def no_file_column(schema: pa.Schema, where: str) -> DataError:
    return DataError(
        f"{where} has no column of images or videos that suits this DataModule. Its columns: {schema.names!r:.1000}. "
        "Manifest(..., path_column=...) names one."
    )


@dataclass(frozen=True)
class Columns:
    file: str
    labels: list[str]
    splits: list[str]
    """Those that may say which split a row is in."""
    features: dict[str, Any]
    source: Source
    unused: tuple[str, ...]

    @classmethod
    def choose(cls, schema: pa.Schema, features: dict[str, Any], source: Source, where: str) -> "Columns":
        if (file := file_column(schema, features, source, where)) is None:
            raise no_file_column(schema, where)
        options, names = source.options, schema.names
        named = {"fields": source.fields, "label_columns": options.label_columns or ()}
        for option, wanted in (named | {"split_column": filter(None, [options.split_column])}).items():
            if missing := [name for name in wanted if name not in names]:
                raise DataError(f"{where} has no column {missing[0]!r} ({option}). Its columns: {names!r:.1000}.")
        labels: Any = options.label_columns
        if labels is None or source.split == "predict":
            labels = [] if source.split == "predict" else _label_column(names, features, where)
        splits = [name for name in names if name == options.split_column or name.lower() in (*SPLIT_NAMES, *FOLD_NAMES)]
        if options.fold is not None and not splits:
            raise DataError(f"{where} has no column 'fold' (for the option fold). Its columns: {names!r:.1000}.")
        unused = tuple(name for name in names if name not in (file, *labels, *splits, *source.fields))
        masks = [name for name in unused if _type_of(features.get(name)) == "Image"]
        if unused and not labels and options.label_columns is None and source.split != "predict" and not source.fields:
            hint = " Masks are for SegmentationDataModule." if masks else ""
            message = (
                f"{where} has no column called 'label', so its samples are unlabelled. Its other columns, {unused}, "
                f"can be fields=[...] or Manifest(..., label_columns=[...]).{hint}"
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)
        return cls(file, labels, splits, features, source, unused)

    @property
    def others(self) -> list[str]:
        """What is read beside the files."""
        return list(dict.fromkeys([*self.labels, *self.splits, *self.source.fields]))

    def part(self, files: Files, hashes: NDArray[np.uint32], table: pa.Table, where: str) -> Part:
        """`table` has the `others`."""
        fields = {name: _field(table[name]) for name in self.source.fields}
        labels = self._labels(table, where) if self.labels and len(files) else Labels.none(len(files))
        return Part(files, hashes, labels, fields=fields, unused_columns=self.unused)

    def divided(self, part: Part, table: pa.Table, where: str) -> dict[str, Part] | None:
        """The splits that a column names, as where all rows were uploaded as one."""
        if not self.splits:
            return None
        from lightning_fastload.sources.formats.manifests.columns import find_splits, names_several_splits

        text, options = _as_text(table, self.splits, where), self.source.options
        if not options.chooses_splits and not any(names_several_splits(text.frame[name]) for name in self.splits):
            return None
        splits, _ = find_splits(text, options)
        return None if splits is None else part.by_split(*splits)

    def _labels(self, table: pa.Table, where: str) -> Labels:
        options, column = self.source.options, table[self.labels[0]]
        names = _class_names(self.features.get(self.labels[0]))
        if names is None or len(self.labels) > 1 or options.target_kind == "regression":
            from lightning_fastload.tables.class_names import TargetRules  # pandas is slow to import.
            from lightning_fastload.tables.targets import parse_targets

            text, rules = _as_text(table, self.labels, where), TargetRules(options.target_kind, options.label_separator)
            return parse_targets([text[name] for name in self.labels], rules)
        are_lists = not pa.types.is_integer(column.type)
        values = (pc.list_flatten(column) if are_lists else column).fill_null(UNLABELLED).to_numpy().astype(np.int64)
        rows = pc.list_parent_indices(column.combine_chunks()).to_numpy() if are_lists else np.arange(len(values))
        if (wrong := (values < UNLABELLED) | (values >= len(names))).any():
            at = wrong.argmax()
            raise DataError(f"{where}, row {rows[at] + 1}: the label {values[at]} is none of {len(names)} classes.")
        labels = Labels(values, _distinct(names), are_stated=True)
        if not are_lists and options.target_kind != "multilabel":
            return labels
        flags = np.zeros((len(column), len(names)), np.float16)
        flags[rows[values >= 0], values[values >= 0]] = 1
        return replace(labels, values=flags, kind="multilabel")


def sample_names(paths: pa.ChunkedArray | None, count: int) -> StringTable:
    """The files' own names where those tell the rows apart, and otherwise the rows' numbers."""
    if paths is not None and pa.types.is_null(paths.type):
        paths = None
    if paths is None or paths.null_count or pc.count_distinct(paths).as_py() < count:
        return StringTable.from_arrow(pc.cast(pa.array(np.arange(count)), pa.string()))
    return StringTable.from_arrow(pc.utf8_ltrim(paths, "/"))


def _label_column(names: list[str], features: dict[str, Any], where: str) -> list[str]:
    if exact := [name for name in names if name.lower() == "label"]:
        return exact[:1]
    usual = (*LABEL_NAMES, "cls")
    found = [name for name in names if _class_names(features.get(name)) is not None or name.lower() in usual]
    if len(found) > 1:
        raise DataError(
            f"{where} has the columns {found}, and each could be the label. Choose one with "
            f"Manifest(..., label_columns={found[0]!r})."
        )
    return found


def _type_of(feature: Any) -> str | None:
    return feature.get("_type") if isinstance(feature, dict) else None


def _class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and len(feature) == 1:
        feature = feature[0]
    elif _type_of(feature) in ("List", "LargeList", "Sequence"):
        feature = feature.get("feature")
    return list(map(str, feature["names"])) if _type_of(feature) == "ClassLabel" and feature.get("names") else None


def _distinct(names: list[str]) -> list[str]:
    """ImageNet has two classes called "crane"."""
    firsts: dict[str, int] = {}
    return [name if firsts.setdefault(name, at) == at else f"{name} ({at})" for at, name in enumerate(names)]


def _as_text(table: pa.Table, names: list[str], where: str) -> Any:
    from lightning_fastload.tables.parse import from_frame

    frame = table.select(names).replace_schema_metadata().to_pandas(integer_object_nulls=True)
    frame[_ROW] = np.arange(len(frame))  # An empty row would be left out.
    return from_frame(frame, where).without(_ROW)


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or str(kind) == "binary_view"


def _field(column: pa.ChunkedArray) -> Field:
    if holds_files(column.type):
        column = column if _is_binary(column.type) else pc.struct_field(column, "bytes")
        return ColumnField(StringTable.from_arrow(column.fill_null(b"")), "bytes")
    if (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)) and not column.null_count:
        return ColumnField(StringTable.from_arrow(column), "text")
    return ColumnField.of(value for chunk in column.chunks for value in chunk.to_pylist())
