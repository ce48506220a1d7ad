"""What a pass's figures mean."""

from dataclasses import dataclass

LIMITING = 0.10
"""The share of a pass's time from which a cause is named."""
MOST = 0.5
"""The share of a wait from which one cause explains it."""


@dataclass(frozen=True)
class Finding:
    code: str
    """One of the names that docs/verdicts.md lists."""
    summary: str
    evidence: str
    advice: str
    phase: str | None = None
    rank: int | None = None
    cause: str | None = None
    """What slow loading spends its time on: "work", or waiting for "storage", a "core" or the "quota"; or "unknown"."""


@dataclass(frozen=True)
class Verdict:
    """The findings of one pass, the costliest first."""

    stage: str
    epoch: int
    findings: tuple[Finding, ...]
    max_speedup: float | None
    """How many times as fast the pass would be if no batch were ever waited for. None if it was too short to tell."""
    speedup_is_floor: bool = False
    """Whether loading also slows the step itself, so that a free loader could gain more."""

    @property
    def code(self) -> str:
        return self.findings[0].code

    @property
    def gain(self) -> str:
        if self.max_speedup is None:
            return ""
        if self.speedup_is_floor:
            return f"A free loader would give {self.max_speedup:.2f}x the speed, plus what loading takes from the step."
        return f"A free loader would give at most {self.max_speedup:.2f}x the speed."

    def __str__(self) -> str:
        first, *rest = self.findings
        lines = [f"{first.summary} {first.evidence} {self.gain}".rstrip(), f"Next: {first.advice}"]
        return "\n".join(lines + [f"Also: {each.summary} {each.evidence} {each.advice}" for each in rest])
