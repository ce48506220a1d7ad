"""Evaluation on three crops of each clip: from one end of the frame, its centre, and its other end."""

from dataclasses import dataclass, replace

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import Keys
from lightning_fastload.core.planning.batchers import Cut as Batches
from lightning_fastload.core.planning.batchers import Deal
from lightning_fastload.core.planning.orders import Arrangement, Ids
from lightning_fastload.vision.geometry import Cut, Move, Pairs
from lightning_fastload.vision.steps.framing import Reframe
from lightning_fastload.vision.steps.geometric import CentreCrop
from lightning_fastload.vision.steps.sequence import Steps


@dataclass(frozen=True)
class EndCrop(CentreCrop):
    """Moved to an end of the side that has more to spare, which is the width in a tie."""

    is_last: bool = False

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        (cut,), spare = super().moves(keys, sizes), sizes - self.size
        assert isinstance(cut, Cut)
        moves = (np.arange(2) == spare.argmax(axis=1, keepdims=True)) & (spare > 0)
        return [Cut(np.where(moves, spare * self.is_last, cut.corner), cut.size)]


def three_crops(steps: Steps) -> tuple[Steps, Steps, Steps]:
    """The steps with their last centre crop at the left or top, as it is, and at the right or bottom."""
    places = [at for at, step in enumerate(steps.steps) if any(type(part) is CentreCrop for part in step.parts)]
    if not places or places[-1] >= steps.head:
        raise ConfigError(
            "eval_crops=3 moves the centre crop of evaluation, so the recipe needs one that directly follows its "
            "resize. Pass eval_recipe=Compose([Resize(256), CenterCrop(256), ...]) or an ImageRecipe."
        )
    at, step = places[-1], steps.steps[places[-1]]
    assert isinstance(step, Reframe)
    centre = [part for part in step.parts if type(part) is CentreCrop][-1]

    def moved(is_last: bool) -> Steps:
        parts = tuple(EndCrop(**vars(centre), is_last=is_last) if part is centre else part for part in step.parts)
        return replace(steps, steps=(*steps.steps[:at], replace(step, steps=parts), *steps.steps[at + 1 :]))

    return moved(False), steps, moved(True)


@dataclass(frozen=True)
class WholeClips:
    """A batcher that keeps the crops of a clip in one batch, and neighbouring clips with them, to share a decode."""

    clips: int
    crops: int

    @property
    def batch_size(self) -> int:
        return self.clips * self.crops

    def cut(self, arrangement: Arrangement, key: int, deal: Deal) -> Batches:
        count = arrangement.length // self.crops
        batches = min(count, -(-count // (self.clips * deal.world_size)) * deal.world_size)

        def first_position(batch: int) -> int:
            return self.crops * min(batch * self.clips, count - (batches - batch))  # One is left for each later batch.

        def positions_of(batch: int) -> Ids:
            return np.arange(first_position(batch), first_position(batch + 1))

        return Batches(batches, positions_of)
