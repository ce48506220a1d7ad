"""Which file fills each row of a batch, also when files turn out to be bad."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.job import NO_SAMPLE, Job
from lightning_fastload.vision.steps.mixing import Mixture
from lightning_fastload.vision.steps.sequence import Cue
from lightning_fastload.vision.task import VisionTask

_MOST_SUBSTITUTES = 32


class Collector(Protocol):
    """Makes the targets of a batch whose annotations follow the pixels."""

    def add(self, row: int, annotation: Any, cues: list[Cue]) -> None:
        """Raises `BadFileError`. If the pixels then turn out bad, the row is added again."""

    def through(self, view: int, row: int, transforms: Sequence[Callable[..., Any]], image: Any) -> Any:
        """The image after the user's own transforms, which get its annotation too."""

    def finish(self) -> None:
        """Set `BatchInfo.targets`."""


class BatchInfo:
    """Everything about a batch except its pixels. A plain class, so that the transfer does not look inside."""

    def __init__(self, task: VisionTask, planned: PlannedBatch) -> None:
        self.draws = [steps.draw(planned.keys, planned.key) for steps in task.views]
        """Per view, those of each step after its head. They go by row, where the head's go by position."""
        self.done = [steps.head for steps in task.views]
        """Per view, how many steps its pixels have had."""
        self.own_draws: list[list[list[Any]]] = [[] for _ in task.views]
        """Per ragged view and row, the draws of its head, where a backend leaves some of that to the finisher."""
        self.targets: Any = None
        """Arrays in lists and dicts, in place of the split's targets."""
        self.notes: dict[str, Any] = {}
        """What else the batch is made from, on the host."""
        self.ids: list[int] = []
        self.paths: list[str] = []
        self.columns: dict[str, list[Any]] = {}
        """Further fields of the batch, with whole numbers for each row."""
        self.fields: dict[str, list[Any]] = {}
        self.skipped: list[BadFileError] = []
        self.warning: str | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def advance(self, view: int, done: int) -> None:
        """The draws of finished steps need not travel on, except those that the targets have yet to get."""
        self.done[view], draws = done, self.draws[view]
        draws[:done] = [drawn if isinstance(drawn, Mixture) else None for drawn in draws[:done]]


class Rows:
    """In training, row `i` is always the plan's position `i`. In evaluation a skipped file leaves no row."""

    def __init__(self, task: VisionTask, planned: PlannedBatch, job: Job) -> None:
        self.info = BatchInfo(task, planned)
        self.planned, self.job = planned, job
        self.collector: Collector | None = None
        self._task = task

    def fill(self, position: int, file: int, load: Callable[[int], str], rows: int = 1) -> None:
        """Add the next `rows` rows, which the plan has from `position` on, from a file or else from a substitute.

        `load` takes a file's number, puts its pixels from row `len(info)` on, and returns its path. Or it raises
        `BadFileError`.
        """
        if self._add(file, load, rows) or not self._task.training:
            return
        for attempt in range(_MOST_SUBSTITUTES):
            if self._add(self._task.substitute_for(self.planned, position, attempt), load, rows):
                return
        raise DataError(
            f"{_MOST_SUBSTITUTES} {self._task.noun}s in a row were unreadable while looking for a substitute. "
            f"{self.info.skipped[-1]}"
        )

    def close(self) -> None:
        self.job.working_on(NO_SAMPLE)
        if self._task.split.fields:
            self.info.fields = self._task.split.fields_of(self.info.ids)
            self.job.lap("read")
        if not self.info.ids:
            raise DataError(
                f"No {self._task.noun} of evaluation batch {self.planned.step} is readable, and a batch cannot be "
                f"empty. Remove the bad files or raise eval_batch_size. {self.info.skipped[-1]}"
            )
        if self.collector is not None:
            self.collector.finish()
            self.job.lap("collate")
        if len(self.info) < len(self.planned):
            keys = self.planned.keys[: len(self.info)]
            self.info.draws = [steps.draw(keys, self.planned.key) for steps in self._task.views]

    def _add(self, file: int, load: Callable[[int], str], rows: int) -> bool:
        try:
            path = load(file)
        except BadFileError as error:
            if not self._task.skip_bad_files:
                raise
            self.info.skipped.append(BadFileError(error.path, error.reason))  # Without the frames that hold its bytes.
            return False
        self.info.ids += [file] * rows
        self.info.paths += [path] * rows
        return True
