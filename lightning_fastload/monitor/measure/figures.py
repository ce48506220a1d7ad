"""The figures that are logged, under keys of the form "group/stage/name"."""

from collections.abc import Collection, Mapping, Sequence

from lightning_fastload.monitor.measure.stats import PassStats

Figures = dict[str, float]

LOADER, OVERLAP = "loader", "overlap"
ALL_GROUPS = frozenset({LOADER, OVERLAP})

_LOWER_IS_WORSE = ("device_busy_fraction", "load_overlap", "copy_overlap", "copy_gb_per_s", "pinned_fraction")


def figures_of(stats: PassStats) -> Figures:
    """What was not measured is absent."""
    loader: dict[str, float | None] = {"setup_s": stats.setup_s, "first_batch_s": stats.first_batch_s}
    overlap: dict[str, float | None] = {}
    if stats.steps:
        loader["wait_ms_mean"] = stats.ms_per_step(stats.host.wait)
        loader |= {f"wait_ms_{name}": 1000 * seconds for name, seconds in stats.wait_percentiles.items()}
        loader["wait_fraction"] = _ratio(stats.host.wait, stats.host.without_other)
        # A host that runs ahead catches up outside its steps, so only the device's clock gives the true rate.
        loader["samples_per_s"] = _ratio(stats.samples, stats.device.without_other)
        loader |= {f"{phase}_ms": stats.ms_per_step(seconds) for phase, seconds in stats.phases.items()}
        loader["main_cpu_percent"] = _percent(stats.usage.main)
        loader["worker_cpu_percent"] = _percent(stats.usage.workers)
        overlap["device_busy_fraction"] = _ratio(stats.device.step, stats.device.elapsed)
        overlap["device_starved_fraction"] = _ratio(stats.device.wait, stats.device.elapsed)
        overlap["load_overlap"] = _share(stats.hidden_load_s, stats.load_s)
        overlap["copy_overlap"] = _share(stats.hidden_copy_s, stats.copy_s)
        overlap["copy_gb_per_s"] = _ratio(stats.copy_bytes / 1e9, stats.copy_s) if stats.copy_bytes else None
        overlap["pinned_fraction"] = _ratio(stats.pinned_bytes, stats.copy_bytes)
    return {
        f"{group}/{stats.stage}/{name}": value
        for group, values in ((LOADER, loader), (OVERLAP, overlap))
        for name, value in values.items()
        if value is not None
    }


def across_ranks(ranks: Sequence[Mapping[str, float]]) -> Figures:
    """The sum of the throughputs, and the worst rank's value of everything else."""
    merged: Figures = {}
    for key in dict.fromkeys(key for figures in ranks for key in figures):
        values = [figures[key] for figures in ranks if key in figures]
        if key.endswith("samples_per_s"):
            merged[key] = sum(values)
        else:
            merged[key] = min(values) if key.endswith(_LOWER_IS_WORSE) else max(values)
    return merged


def in_groups(figures: Figures, groups: Collection[str]) -> Figures:
    return {key: value for key, value in figures.items() if key.partition("/")[0] in groups}


def by_name(figures: Figures) -> Figures:
    """The figures of one stage, under the last parts of their keys."""
    return {key.rpartition("/")[2]: value for key, value in figures.items()}


def _ratio(part: float | None, whole: float) -> float | None:
    return part / whole if part is not None and whole > 0 else None


def _share(part: float, whole: float) -> float | None:
    return min(part / whole, 1.0) if whole > 0 else None


def _percent(cores: float | None) -> float | None:
    return None if cores is None else 100 * cores
