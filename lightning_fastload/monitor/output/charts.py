"""The page's charts, as SVG."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from lightning_fastload.monitor.measure.events import DEVICE_LANE, LOOP_LANE, Event, lanes_of
from lightning_fastload.monitor.output.record import RecordedPass

# Okabe and Ito's colours, which stay distinct under colour blindness.
_PARTS = {
    "step": ("step", "#0072b2"),
    "transfer": ("transfer", "#56b4e9"),
    "wait": ("waiting for data", "#d55e00"),
    "first_batch": ("first batch", "#e69f00"),
    "setup": ("set-up", "#cc79a7"),
    "other": ("callbacks, logging", "#b4b9c0"),
}
_EVENTS = {name: _PARTS[name] for name in ("step", "transfer", "wait")} | {"copy": ("copy", "#cc79a7")}
_LOADING = ("making a batch", "#009e73")
_LINES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a9099",
    "legend.frameon": False,
    "legend.handlelength": 1.0,
    "legend.columnspacing": 1.2,
}
_WIDE, _THIRD = 10.4, 3.4
_MOST_BARS = 100
_MOST_TICKS = 6
_MOST_LANES = 12
_LONGEST_LABEL = 28


def styled() -> AbstractContextManager[None]:
    """Draw within this."""
    return matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


def breakdown(passes: Sequence[RecordedPass]) -> str:
    """Seconds per epoch of one stage. Several passes in an epoch add up, and many epochs are averaged in groups."""
    epochs: list[tuple[int, dict[str, float]]] = []
    for each in passes:
        if not epochs or epochs[-1][0] != each.epoch:
            epochs.append((each.epoch, dict.fromkeys(_PARTS, 0.0)))
        for part in _PARTS:
            epochs[-1][1][part] += each.slowest.seconds.get(part, 0.0)
    size = math.ceil(len(epochs) / _MOST_BARS)
    groups = [epochs[start : start + size] for start in range(0, len(epochs), size)]
    figure, axes = _figure(_THIRD, 2.6)
    means = [{part: sum(seconds[part] for _, seconds in group) / len(group) for part in _PARTS} for group in groups]
    tallest = _stack(axes.bar, means, thickness=0.8)
    # A group is labelled with its first epoch.
    ticks = range(0, len(groups), math.ceil(len(groups) / _MOST_TICKS))
    axes.set_xticks(ticks, [str(epochs[tick * size][0]) for tick in ticks])
    axes.set(xlabel="epoch" if size == 1 else f"epoch (means of {size})", ylabel="seconds")
    axes.set_xlim(-0.6, max(len(groups), 3) - 0.4)
    axes.set_ylim(0, 1.05 * tallest or 1)
    return _finish(figure, columns=2)


def waits(series: Mapping[str, Sequence[tuple[float, float, int]]]) -> str:
    """The share of batches by how long they were waited for."""
    figure, axes = _figure(_THIRD, 2.6)
    for number, (name, bins) in enumerate(series.items()):
        counts: dict[tuple[float, float], int] = {}
        for low, high, count in bins:
            counts[low, high] = counts.get((low, high), 0) + count
        total = sum(counts.values())
        # Each series takes its own slice of a bin, so that none hides another.
        left, right = (
            [1000 * low * (high / low) ** (edge / len(series)) for low, high in counts] for edge in (number, number + 1)
        )
        axes.bar(
            left,
            [count / total for count in counts.values()],
            [high - low for low, high in zip(left, right, strict=True)],
            align="edge",
            color=_LINES[number % len(_LINES)],
            label=_label(name),
        )
    axes.set(xscale="log", xlabel="wait for a batch (ms)", ylabel="share of batches")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 3, high * 3)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(FuncFormatter(lambda value, _: ""))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    return _finish(figure, columns=3)


def timeline(events: Sequence[Event], first: int, last: int) -> str:
    """What each lane did during some of the steps."""
    steps = [event for event in events if event.lane in (LOOP_LANE, DEVICE_LANE)]
    shown = [event for event in steps if first <= event.step <= last] or events
    start, end = min(event.start for event in shown), max(event.end for event in shown)
    lanes = lanes_of(events)
    hidden, lanes = len(lanes[_MOST_LANES:]), lanes[:_MOST_LANES]
    figure, axes = _figure(_WIDE, 0.95 + 0.27 * len(lanes))
    legend: dict[str, str] = {}
    for row, lane in enumerate(lanes):
        bars = [event for event in events if event.lane == lane and event.end > start and event.start < end]
        kinds = [_EVENTS.get(event.name, _LOADING) for event in bars]
        legend |= dict(kinds)
        spans = [(1000 * (event.start - start), 1000 * (event.end - event.start)) for event in bars]
        axes.broken_barh(
            spans, (row - 0.38, 0.76), facecolors=[colour for _, colour in kinds], edgecolor="white", lw=0.5
        )
    axes.set_yticks(range(len(lanes)), map(_label, lanes))
    axes.set(xlim=(0, max(1000 * (end - start), 1e-3)), ylim=(len(lanes) - 0.5, -0.5))
    axes.set_xlabel("ms" + (f" ({hidden} more lanes are in the trace)" if hidden else ""))
    return _finish(figure, columns=6, handles=[Patch(color=colour, label=label) for label, colour in legend.items()])


def side_by_side(runs: Mapping[str, RecordedPass]) -> str:
    """Each run's pass, as time per batch."""
    figure, axes = _figure(_WIDE, 0.95 + 0.3 * len(runs))
    ranks = [each.slowest for each in runs.values()]
    ms = [{part: 1000 * rank.seconds.get(part, 0.0) / max(rank.batches, 1) for part in _PARTS} for rank in ranks]
    widest = _stack(axes.barh, ms, thickness=0.7)
    axes.set_yticks(range(len(runs)), map(_label, runs))
    axes.set(xlabel="ms per batch", ylim=(len(runs) - 0.5, -0.5), xlim=(0, 1.03 * widest or 1))
    return _finish(figure, columns=6)


def _stack(draw: Callable[..., Any], bars: Sequence[Mapping[str, float]], thickness: float) -> float:
    """Draw each bar's parts end to end, and return the length of the longest bar."""
    ends = [0.0] * len(bars)
    for part, (label, colour) in _PARTS.items():
        lengths = [bar[part] for bar in bars]
        if any(lengths):
            draw(range(len(bars)), lengths, thickness, ends, color=colour, label=label)
            ends = [end + length for end, length in zip(ends, lengths, strict=True)]
    return max(ends)


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def _label(name: str) -> str:
    """A name that fits, without the characters that XML forbids. Its end is what tells runs apart."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"


def _finish(figure: Figure, columns: int, handles: Sequence[Any] | None = None) -> str:
    """The chart as the address of an image, in which no script can run."""
    if handles := handles or figure.axes[0].containers:
        entries: list[Any] = list(handles)  # Matplotlib's types leave out the containers that it accepts.
        figure.legend(entries, [each.get_label() for each in entries], loc="outside upper left", ncols=columns)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
