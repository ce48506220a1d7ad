"""Groups the members of one tar file into samples, with their labels and fields."""

import json
import posixpath
import tarfile
import zlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.containers.members import TAR_BLOCK
from lightning_fastload.sources.fields import decode_member
from lightning_fastload.sources.formats.tar_index import LARGEST_LABEL_BYTES, Window, headers
from lightning_fastload.sources.listing import kinds_of
from lightning_fastload.sources.storage import Stat, Storage
from lightning_fastload.sources.storage.paths import is_hidden
from lightning_fastload.sources.strings import StringTable

_LABEL_SUFFIXES = (".cls", ".cls2", ".class", ".label", ".labels")
_LABEL_KEYS = ("label", "cls", "class", "target", "labels")


class Wanted(NamedTuple):
    """Members are named by their suffixes, such as "input.jpg". Labels and fields may also be keys in `.json`."""

    suffixes: tuple[str, ...]
    sample: str | None
    labels: list[str] | None
    fields: tuple[str, ...]

    @property
    def endings(self) -> tuple[str, ...]:
        return self.suffixes if self.sample is None else _endings([self.sample])


class _Member(NamedTuple):
    header_crc: int
    offset: int
    size: int
    value: Any = None
    """Its content if that is a label. For JSON, the wanted part of the record."""


def index_tar(storage: Storage, path: str, status: Stat, wanted: Wanted) -> Entry:
    members, others = _read_members(Window(storage, path, status, reads_ahead=True), wanted)
    shard = _Shard(path, members, wanted)
    samples = shard.samples()
    texts = [_label_text(path, name, value, wanted) for name, value in samples.items()]
    labels = sorted(set(texts) - {""})
    numbers = {"": -1} | {label: number for number, label in enumerate(labels)}
    names = StringTable.of(samples)
    arrays: dict[str, np.ndarray] = {
        "names": names.data,
        "offsets": names.offsets,
        "hashes": names.hashes(salt=posixpath.basename(path)),
        "places": np.array([members[name][:3] for name in samples], np.int64).reshape(-1, 3),
        "labels": np.array([numbers[text] for text in texts], np.int64),
    }
    keys = [field for field in wanted.fields if samples and shard.member(next(iter(samples)), field) is None]
    if wanted.fields:
        places = [[shard.field(name, field, field in keys)[:3] for field in wanted.fields] for name in samples]
        arrays["field_places"] = np.array(places, np.int64).reshape(len(samples), len(wanted.fields), 3)
    known = set(map(_key, samples))
    notes = {
        "labels": labels,
        "folders": len({posixpath.dirname(name) for name in samples}),
        "has_floats": any(isinstance(value, float) for value in samples.values()),
        "json_keys": keys,
        "others": kinds_of(others),
        "strays": kinds_of(name for name in others if _key(name) not in known),
    }
    return Entry(notes, arrays)


def _read_members(window: Window, wanted: Wanted) -> tuple[dict[str, _Member], list[str]]:
    """Also the names of those that nothing asks for."""
    members: dict[str, _Member] = {}
    links: dict[str, str] = {}
    others = []
    label_endings = (".json", *(_LABEL_SUFFIXES if wanted.labels is None else _endings(wanted.labels)))
    kept = (*wanted.endings, *label_endings, *_endings(wanted.fields))
    for info in headers(window):
        name = posixpath.normpath(info.name).lstrip("/")
        if info.isdir() or any(map(is_hidden, name.split("/"))):
            continue
        if not name.lower().endswith(kept):
            others.append(name)
        elif name in members:
            raise DataError(f"The shard {window.path} holds {name} twice. Give each sample a name of its own.")
        elif info.islnk() or info.issym():
            start = posixpath.dirname(name) if info.issym() else ""
            links[name] = posixpath.normpath(posixpath.join(start, info.linkname)).lstrip("/")
            members[name] = _Member(0, 0, 0)
        elif info.isreg() and not info.issparse():
            header_crc = zlib.crc32(window.read_at(info.offset_data - TAR_BLOCK, TAR_BLOCK))
            value = _read_value(window, info, wanted) if name.lower().endswith(label_endings) else None
            members[name] = _Member(header_crc, info.offset_data, info.size, value)
        else:
            raise DataError(f"{window.path}/{name} is a sparse or special file, which cannot be read in place.")
    for name, target in links.items():
        if target not in members or not members[target].offset:
            raise DataError(f"{window.path}/{name} links to {target}, which it lacks. Pack with tar --dereference.")
        members[name] = members[target]
    return members, others


def _read_value(window: Window, info: tarfile.TarInfo, wanted: Wanted) -> Any:
    where, name = f"{window.path}/{info.name}", info.name.lower()
    if info.size > LARGEST_LABEL_BYTES:
        raise DataError(f"{where} has {info.size:,} bytes; the limit for a label is {LARGEST_LABEL_BYTES:,}.")
    try:
        data = window.read_at(info.offset_data, info.size)
        if name.endswith(".npy"):
            return decode_member(data, "npy").tolist()
        if not name.endswith(".json"):
            lines = data.decode("utf-8-sig").strip().splitlines()
            return lines if len(lines) > 1 else "".join(lines)
        record = json.loads(data.decode("utf-8-sig"))
    except FastloadError:
        raise
    except (ValueError, EOFError, RecursionError) as error:
        raise DataError(f"Cannot read a label from {where}: {error}.") from error
    if not isinstance(record, dict):
        return record
    keys = _LABEL_KEYS if wanted.labels is None else wanted.labels
    return {key: record[key] if key in keys else None for key in (*keys, *wanted.fields) if key in record}


class _Shard:
    def __init__(self, path: str, members: dict[str, _Member], wanted: Wanted) -> None:
        self._path, self._members, self._wanted = path, members, wanted
        self._by_lower_suffix = {_key(name) + name[len(_key(name)) :].lower(): each for name, each in members.items()}

    def samples(self) -> dict[str, Any]:
        """In the archive's order, each with its label."""
        endings, fields = self._wanted.endings, _endings(self._wanted.fields)
        names = [name for name in self._members if name.lower().endswith(endings)]
        stems = {name: _stem(name) for name in [name for name in names if not name.lower().endswith(fields)] or names}
        plain = set(stems.values())
        labels = self._usual_labels(plain) if self._wanted.labels is None else {}
        samples, uses = {}, Counter[str]()
        for name, stem in stems.items():
            key = stem if stem in labels else _key(name)
            if key != stem and key in plain:
                continue  # a.mask.png belongs to the sample a.jpg.
            samples[name] = self._chosen_labels(name) if self._wanted.labels else labels.get(key)
            uses[key] += samples[name] is not None
            if uses[key] > 1:
                raise DataError(
                    f"The sample {key} of {self._path} has several files to choose from, such as {name}. Choose with "
                    f"Manifest(..., path_column={name[len(key) + 1 :]!r})."
                )
        if orphan := next((key for key in labels if not uses[key]), None):
            raise DataError(
                f"The sample {orphan} of {self._path} has a label, but no file ending in {', '.join(endings)}."
            )
        return samples

    def member(self, sample: str, suffix: str) -> _Member | None:
        own = self._members.get(f"{_stem(sample)}.{suffix}")
        return own or self._by_lower_suffix.get(f"{_key(sample)}.{suffix.lower()}")

    def field(self, sample: str, name: str, is_key: bool) -> _Member:
        member = self.member(sample, "json" if is_key else name)
        if member is None or (is_key and not (isinstance(member.value, dict) and name in member.value)):
            raise DataError(f"{self._path}/{sample} has no field {name!r}: no such suffix, and no such key in .json.")
        return member

    def _usual_labels(self, stems: set[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, member in sorted(self._members.items(), key=lambda item: not item[0].lower().endswith(".json")):
            is_json = name.lower().endswith(".json")
            label = _label_in(member.value) if is_json else member.value
            if label not in (None, ""):
                found[_stem(name)] = label
        labels = {stem: label for stem, label in found.items() if stem in stems or stem == _key(stem)}
        own = set(labels)
        # As in a.input.jpg and a.output.cls.
        for stem, label in found.items():
            if stem not in own and (key := _key(stem)) not in own and labels.setdefault(key, label) != label:
                raise DataError(
                    f"The sample {key} of {self._path} has several labels to choose from. Choose with "
                    f"Manifest(..., label_columns=...), by a suffix such as '{stem[len(key) + 1 :]}.cls'."
                )
        return labels

    def _chosen_labels(self, sample: str) -> Any:
        values = []
        for name in self._wanted.labels or ():
            if (member := self.member(sample, name)) is not None:
                values.append(member.value)
            else:
                values.append(self.field(sample, name, is_key=True).value[name])
        return values if len(values) > 1 else values[0]


def _label_in(record: Any) -> Any:
    for key in _LABEL_KEYS if isinstance(record, dict) else ():
        # Under "labels" there may as well be a detector's records.
        if record.get(key) is not None and (key != "labels" or _is_plain(record[key])):
            return record[key]
    return None


def _is_plain(label: Any) -> bool:
    return all(isinstance(one, str | int | float) for one in (label if isinstance(label, list) else [label]))


def _label_text(path: str, name: str, label: Any, wanted: Wanted) -> str:
    if label is None:
        return ""
    if not _is_plain(label) or (isinstance(label, str) and not label.strip().isprintable()):
        raise DataError(f"{path}/{name} has the label {label!r:.60}, which is no name, number or list of those.")
    if len(wanted.labels or ()) > 1:
        return json.dumps([str(one).strip() for one in label])
    return json.dumps(label, ensure_ascii=False) if isinstance(label, list) else str(label).strip()


def _endings(suffixes: Any) -> tuple[str, ...]:
    return tuple("." + suffix.lower().lstrip(".") for suffix in suffixes)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _key(name: str) -> str:
    """What the members of one sample share: all up to the first dot of the file's name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]
