"""How a kind of data declares itself. A declaration is read without torch or any optional library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from lightning_fastload.core.checks import check_choice
from lightning_fastload.core.errors import BadFileError

Need = Literal["gpu", "torchvision", "nvjpeg", "dali", "dali-gpu", "dgl", "dgl-gpu", "pyav", "nvdec"]
"""What `fastload doctor` can judge and knows fixes for. Any other lack shows when the backend is imported."""

TextTable = list[list[str]]
"""Rows of cells, the headings first. The first cell of a row names it."""


@dataclass(frozen=True)
class BackendEntry:
    target: str
    """The backend's class, as "module:Class". It is imported only when it is chosen."""
    needs: Sequence[Need] = ()
    """Besides torch. The doctor reports the first that is missing."""
    note: str | None = None
    """A limit that the doctor mentions where the backend is usable."""

    def __post_init__(self) -> None:
        for need in self.needs:
            check_choice("A backend's need", need, get_args(Need))


class CheckResult(NamedTuple):
    """What `fastload check` prints."""

    tables: Sequence[TextTable]
    files: int
    """How many were looked at, the bad ones included."""
    bad: Sequence[BadFileError]


@dataclass(frozen=True)
class Kind:
    """A kind of data. It goes by the name of its entry point, which its DataModule repeats as `kind`."""

    datamodule: str
    """The DataModule's `class_path`, as in a YAML config."""
    backends: Mapping[str, BackendEntry]
    recognise: Callable[[str], Mapping[str, Any] | None] | None = None
    """For a path or URL that holds such data, the DataModule's arguments besides `source`; for any other, None.

    It raises `FastloadError` only for data of this kind that cannot be used.
    """
    check: Callable[[str, int], CheckResult] | None = None
    """Reads all of a path or URL with a number of workers, for `fastload check`."""
    makes_dgl_batches: bool = False
    """Whether every backend needs DGL unless batch_format="pyg". The doctor then says what is lost without it."""
