"""Collects a manifest's paths, piece by piece."""

import os
import re
from string import Formatter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError
from lightning_fastload.sources.storage.paths import is_url, shared_folder
from lightning_fastload.sources.storage.signed import SIGNED, told_apart, without_signature
from lightning_fastload.sources.strings import StringBuilder, StringTable, are_among
from lightning_fastload.tables.table import Table

_MOST_PROBES = 50
_TEXT = pa.large_string()


class Paths:
    """`columns` hold the paths, or what `template` builds them from."""

    def __init__(self, columns: list[str], template: str | None, endings: tuple[str, ...]) -> None:
        self.columns, self._template = columns, template
        self._usual = f"(?i)({'|'.join(map(re.escape, endings))})$"
        self._names, self._signed = StringBuilder(), StringBuilder()
        self._extremes: list[str] = []
        self._first_url: str | None = None
        self.unusual: list[int] = []
        """The last rows whose paths lack a sample's suffix."""

    def add(self, table: Table) -> None:
        paths = self._written(table)
        if pc.any(pc.match_substring(paths, "://")).as_py():
            paths = self._without_signatures(pc.replace_substring_regex(paths, "^file://", ""))
            if self._first_url is None and (row := pc.index(pc.match_substring(paths, "://"), True).as_py()) >= 0:
                self._first_url = f"{table.locate(row)}: {paths[row]}"
        paths = pc.replace_substring(paths, "\\", "/")
        if pc.any(is_dotted := pc.starts_with(paths, "./")).as_py():
            paths = pc.if_else(is_dotted, pc.utf8_slice_codeunits(paths, 2), paths)
        unusual = np.flatnonzero(~pc.match_substring_regex(paths, self._usual).to_numpy(zero_copy_only=False))
        self.unusual = [*self.unusual, *(unusual[-_MOST_PROBES:] + len(self._names)).tolist()][-_MOST_PROBES:]
        self._extremes += pc.min_max(paths).as_py().values()
        self._names.add(StringTable.from_arrow(paths))

    def build(self) -> tuple[StringTable, str, StringTable | None]:
        """The paths, the folder that was cut from their start if they were all absolute, and any signed URLs."""
        # Without its folder a name is the same wherever the dataset lies, and so are the fingerprint and `val_split`.
        shared = shared_folder(self._extremes)
        if not is_url(shared) and not os.path.isabs(shared):
            shared = ""
            if self._first_url is not None:
                raise DataError(f"{self._first_url} is on another kind of storage than other rows.")
        if not len(self._signed):
            return self._names.build(len(shared.encode())), shared, None
        self._pad_signed()
        names, signed = self._names.build(len(shared.encode())), self._signed.build()
        return _told_apart(names, shared, signed), shared, signed

    def _written(self, table: Table) -> pa.Array:
        cells = []
        for name in self.columns:
            if (wrong := table[name].lists() | (table.frame[name] == "").to_numpy()).any():
                row = int(wrong.argmax())
                raise DataError(
                    f"{table.locate(row)}: the column {name!r} holds no path: {table.frame.iloc[row].tolist()}."
                )
            column = pa.array(table.frame[name], _TEXT)
            cells.append(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
        if self._template is None:
            return cells[0]
        pieces, columns = [], iter(cells)
        for text, key, form, _ in Formatter().parse(self._template):
            pieces.append(pa.scalar(text, _TEXT))
            if key is not None:
                pieces.append(_formatted(table, next(columns), form) if form else next(columns))
        return pc.binary_join_element_wise(*pieces, pa.scalar("", _TEXT))

    def _without_signatures(self, urls: pa.Array) -> pa.Array:
        if not pc.any(is_signed := pc.match_substring_regex(urls, SIGNED)).as_py():
            return urls
        self._pad_signed()
        self._signed.add(StringTable.from_arrow(pc.if_else(is_signed, urls, pa.scalar("", _TEXT))))
        return pa.array(list(map(without_signature, urls.to_pylist())), _TEXT)

    def _pad_signed(self) -> None:
        lacking = len(self._names) - len(self._signed)
        self._signed.add(StringTable(np.empty(0, np.uint8), np.zeros(lacking + 1, np.int64)))


def _told_apart(names: StringTable, shared: str, signed: StringTable) -> StringTable:
    ordered = np.sort(hashes := names.hashes())
    twins = are_among(hashes, ordered[1:][ordered[1:] == ordered[:-1]]) & (np.diff(signed.offsets) > 0)
    if not (rows := np.flatnonzero(twins).tolist()):
        return names
    addresses = told_apart([shared + names[row] for row in rows], [signed[row] for row in rows])
    renamed = {row: address[len(shared) :] for row, address in zip(rows, addresses, strict=True)}
    return StringTable.of(renamed.get(row, name) for row, name in enumerate(names))


def _formatted(table: Table, cells: pa.Array, form: str) -> pa.Array:
    """As in {id:06d}."""
    texts = []
    for row, cell in enumerate(cells.to_pylist()):
        try:
            texts.append(format(int(cell) if form[-1] in "dxX" or form.isdigit() else cell, form))
        except ValueError as error:
            raise DataError(f"{table.locate(row)}: path_template cannot write {cell!r} as {form!r}.") from error
    return pa.array(texts, _TEXT)
