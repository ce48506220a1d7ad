"""Counting, reporting and bounding the files that a pass skipped."""

from collections.abc import Iterable

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.core.log import log

DEFAULT_FRACTION = 0.05
# In a small split a handful of files is a large share, yet no sign that something is wrong with all of it.
DEFAULT_ALLOWANCE = 10


class SkipLedger:
    """`option` is the name under which users set `max_fraction`, if they can."""

    def __init__(self, split: str, max_fraction: float | None = None, option: str = "") -> None:
        self._hint = f" ({option})" if option else ""
        self._split = split
        self._max_fraction = max_fraction
        self._epoch = 0
        self._limit = 0.0
        self._reported = True
        self.skipped: dict[str, str] = {}
        """Path and reason of each file that the latest pass skipped."""

    def begin(self, epoch: int, samples: int) -> None:
        self.report()
        self._epoch, self.skipped, self._reported = epoch, {}, False
        if self._max_fraction is None:
            self._limit = max(DEFAULT_FRACTION * samples, DEFAULT_ALLOWANCE)
        else:
            self._limit = self._max_fraction * samples

    def record(self, errors: Iterable[BadFileError]) -> None:
        for error in errors:
            self.skipped[error.path] = error.reason
            if len(self.skipped) > self._limit:
                raise DataError(
                    f"{len(self.skipped)} files of the {self._split} split are unreadable, more than the "
                    f"{int(self._limit)} that one pass may skip{self._hint}. `fastload check` lists them "
                    f"all. The last one: {error}"
                )

    def report(self) -> None:
        """Log the skips of the latest pass, once."""
        if self.skipped and not self._reported:
            effect = "replaced by other samples" if self._split == "train" else "left out of the results"
            listing = "".join(f"\n  {path}: {reason}" for path, reason in self.skipped.items())
            log.warning(
                "Epoch %d skipped %d unreadable %s file(s), %s:%s",
                *(self._epoch, len(self.skipped), self._split, effect, listing),
            )
        self._reported = True
