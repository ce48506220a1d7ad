"""Which of a view's steps the kernels cover."""

from typing import Any, NamedTuple

from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Normalise
from lightning_fastload.vision.steps.erasing import Erase
from lightning_fastload.vision.steps.framing import Reframe
from lightning_fastload.vision.steps.mixing import Mix
from lightning_fastload.vision.steps.ops import PixelOps
from lightning_fastload.vision.steps.sequence import Steps


class Ending(NamedTuple):
    """The steps from `Normalise` to `ChannelsFirst`, which take one launch."""

    places: range
    normalise: Normalise
    erase: Erase | None
    dtype: str


def ending_of(steps: Steps) -> Ending | None:
    start = next((at for at, step in enumerate(steps.steps) if type(step) is Normalise), len(steps))
    places = steps.run_from(start, (Normalise, Erase, Mix, Cast, ChannelsFirst))
    found: list[Any] = [steps.steps[at] for at in places]
    kinds: Any = Erase, Cast, Mix
    erasures, casts, mixes = ([step for step in found if type(step) is kind] for kind in kinds)
    # Several mixes can only be the branches of one choice, of which a batch takes one.
    are_branches = len({mix.when[-1].salt if mix.when else mix for mix in mixes}) == 1
    are_branches &= len({mix.when for mix in mixes}) == len(mixes)
    if not found or type(found[-1]) is not ChannelsFirst or len(erasures) > 1 or (len(mixes) > 1 and not are_branches):
        return None
    return Ending(places, found[0], erasures[0] if erasures else None, casts[0].dtype if casts else "float32")


def covered(steps: Steps) -> list[bool]:
    ending = ending_of(steps)
    places = range(0) if ending is None else ending.places
    return [type(step) in (Reframe, PixelOps) or at in places for at, step in enumerate(steps.steps)]
