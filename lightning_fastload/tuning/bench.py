"""Running one trial or one profile, under the guard and the progress bar."""

from time import perf_counter

from tqdm import tqdm

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.monitor.diagnose.hot_spots import HotSpot
from lightning_fastload.tuning import search
from lightning_fastload.tuning.cpu_use import LoaderThreads
from lightning_fastload.tuning.guard import Guard
from lightning_fastload.tuning.profile.run import profile
from lightning_fastload.tuning.profile.sampler import Sampler
from lightning_fastload.tuning.subject import Subject
from lightning_fastload.tuning.trial import FREE_BACKEND, Options, Setting, TrialRun
from lightning_fastload.tuning.window import Window

_SHARE_OF_LOADER_ALONE = 0.4
_SHARE_OF_PROFILE, LONGEST_PROFILE_S = 0.1, 8.0
# Our workers import the user's libraries, and some backends compile.
_OWN_START_S = 20.0


class Bench:
    def __init__(self, subject: Subject, guard: Guard, progress: tqdm) -> None:
        self._subject, self._guard, self._progress = subject, guard, progress
        self._started, self._threads = perf_counter(), LoaderThreads()

    def measure(self, options: Setting, seconds: float, deadline: float) -> TrialRun:
        def note_batch() -> None:
            if self._note_batch() > deadline:
                raise search.OutOfTime

        def window(share: float) -> Window | None:
            workers, cpu_s = options.num_workers, self._threads.cpu_s
            return Window(share * seconds, workers, perf_counter, cpu_s, note_batch) if share else None

        self._progress.set_description_str(str(options))
        has_step = self._subject.loop.has_step
        alone = 0.0 if options.backend == FREE_BACKEND else _SHARE_OF_LOADER_ALONE if has_step else 1.0
        start_s = min(_OWN_START_S, deadline - perf_counter()) if isinstance(options, Options) else 0.0
        with self._guard.watching(start_s):
            return self._subject.run(options, window(alone), window(1 - alone))

    def find_hot_spots(self, budget_s: float) -> list[HotSpot]:
        """Empty if the loader has no code of the user's, or none that can run in this process."""
        if budget_s < search.SHORTEST_TRIAL_S:
            return []
        self._progress.set_description_str("hot spots")
        sampler, seconds = None, min(max(_SHARE_OF_PROFILE * budget_s, search.SHORTEST_TRIAL_S), LONGEST_PROFILE_S)
        try:
            with self._guard.watching(), self._subject.in_process() as found:
                if found is not None:
                    loader, places = found
                    profile(loader, sampler := Sampler(places), seconds, _SHARE_OF_PROFILE * budget_s, self._note_batch)
        except FastloadError as error:
            self._subject.notes.append(f"The search for hot spots ended early. {error}")
        return [] if sampler is None else sampler.hot_spots()

    def _note_batch(self) -> float:
        self._guard.note_batch()
        now, progress = perf_counter(), self._progress
        if not progress.disable and now - self._started >= progress.n + 0.5:
            progress.update(min(now - self._started, progress.total) - progress.n)
        return now
