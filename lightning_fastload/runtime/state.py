"""What a checkpoint holds about the data, and where a training pass starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning_fastload.core.errors import ConfigError

STATE_VERSION = 1


def check_state_version(state: Mapping[str, Any]) -> None:
    if state.get("version") != STATE_VERSION:
        raise ConfigError(
            f"The checkpoint's data state has format version {state.get('version')!r}, and this release of "
            f"lightning_fastload reads version {STATE_VERSION}. Upgrade lightning_fastload."
        )


@dataclass(frozen=True)
class Cursor:
    """Ties a position in the plan to the Trainer's count of trained batches.

    That count is the one thing which is right in every kind of checkpoint. A count of yielded batches is ahead after
    an exception, and Lightning's epoch is ahead after `max_steps`.
    """

    epoch: int
    step: int
    trained: int

    def advanced_to(self, trained: int) -> "Cursor":
        return Cursor(self.epoch, self.step + trained - self.trained, trained)

    def next_pass(self, trained: int, epoch_is_fresh: bool, steps: int) -> "Cursor":
        """Where the pass starts that the Trainer begins after `trained` batches."""
        now = self.advanced_to(trained)
        if now.step > 0 and (epoch_is_fresh or now.step >= steps):
            return Cursor(now.epoch + 1, 0, trained)
        return now


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """One phrase for each entry in which two descriptions of an experiment differ."""
    return [
        f"{name} ({theirs[name]}, now {ours[name]})" for name in ours if name in theirs and theirs[name] != ours[name]
    ]
