"""One memory budget for all stages of this process, whichever loader or DataModule they belong to."""

import threading
import weakref
from itertools import count

_claims: "weakref.WeakSet[Claim]" = weakref.WeakSet()
_lock = threading.RLock()
_clock = count()
_stated: dict[int, int] = {}
"""The bytes that each claim wanted when it was last used. While they all fit, a batch costs no more than their sum."""


class Claim:
    """A stage's need for buffers. Stages in use share the budget equally, and the others have what is left."""

    def __init__(self) -> None:
        self.batch_bytes = 0
        """Of its largest batch so far."""
        self._last_used = -1 << 62
        weakref.finalize(self, _stated.pop, id(self), None)
        with _lock:
            _claims.add(self)

    def wanted_buffers(self) -> int:
        raise NotImplementedError

    def shrink(self, buffers: int) -> None:
        """Give back what it has beyond this many, for the sake of another."""
        raise NotImplementedError

    def withdraw(self) -> None:
        with _lock:
            _claims.discard(self)
            _stated.pop(id(self), None)

    def state_need(self) -> int:
        """Returns the buffers that it wants."""
        _stated[id(self)] = (buffers := self.wanted_buffers()) * self.batch_bytes
        return buffers

    def allowed_buffers(self, budget: int) -> int:
        """To be asked before each batch. The others have made room when it returns."""
        now = self._last_used = next(_clock)
        wanted = self.state_need()
        if sum(_stated.values()) <= budget:
            return wanted
        with _lock:
            wants = {claim: claim.batch_bytes * claim.wanted_buffers() for claim in _claims}
        if sum(wants.values()) <= budget or not wants.get(self):
            return wanted
        # Loaders that are read in turn all count as in use.
        busy = sorted((claim for claim in wants if now - claim._last_used <= 2 * len(wants)), key=wants.__getitem__)
        idle = sorted(wants.keys() - busy, key=lambda claim: -claim._last_used)
        allowed = {}
        for position, claim in enumerate(busy + idle):
            share = min(wants[claim], budget // max(1, len(busy) - position))
            if share:
                allowed[claim] = share // claim.batch_bytes
                budget -= allowed[claim] * claim.batch_bytes
            elif wants[claim]:
                allowed[claim] = 0
        for claim, buffers in allowed.items():
            if claim is not self:
                claim.shrink(buffers)
        return allowed[self]
