"""A device's busy and starved time according to torch.profiler. It shares no arithmetic with the callbacks."""

import json

import numpy as np
import torch
from lightning.pytorch.profilers import Profiler

_LABELS = {"train_dataloader_next": "test: wait", "run_training_batch": "test: step"}


class Annotator(Profiler):
    """Marks the loop's waits and steps in torch.profiler's trace."""

    def start(self, action_name):
        if label := _LABELS.get(action_name.rpartition(".")[2]):
            self.region = torch.profiler.record_function(label)
            self.region.__enter__()

    def stop(self, action_name):
        if action_name.rpartition(".")[2] in _LABELS:
            self.region.__exit__(None, None, None)


def read_events(profile, folder):
    profile.export_chrome_trace(str(folder / "torch.json"))
    return json.loads((folder / "torch.json").read_text())["traceEvents"]


def device_fractions(events, device):
    """The shares of the time after the first step in which steps ran, and in which the device idled for a batch."""
    waits, steps = (_intervals(_select(events, "user_annotation", name=name)) for name in _LABELS.values())
    work = _kernels_by_step(events, steps) if device == "cuda" else [[step] for step in steps]
    start, end = (max(stop for _, stop in work[index]) for index in (0, -1))
    running = [interval for step in work for interval in step]
    loading = waits + _intervals(each for each in _select(events, "gpu_memcpy") if "HtoD" in each["name"])

    edges = np.unique(np.clip([start, end, *np.ravel(running + loading)], start, end))
    shares, middles = np.diff(edges) / (end - start), (edges[:-1] + edges[1:]) / 2
    is_busy = _covered(middles, running)
    return shares[is_busy].sum(), shares[~is_busy & _covered(middles, loading)].sum()


def _kernels_by_step(events, steps):
    """A kernel belongs to the step during which the host launched it, however much later it ran."""
    launches = _select(events, "cuda_runtime", "cuda_driver")
    launched = {each["args"]["correlation"]: each["ts"] for each in launches}
    kernels = _select(events, "kernel", "gpu_memset")
    return [
        _intervals(each for each in kernels if start <= launched.get(each["args"]["correlation"], -1) <= end)
        for start, end in steps
    ]


def _select(events, *categories, name=None):
    return [each for each in events if each.get("cat") in categories and name in (None, each["name"])]


def _intervals(events):
    return sorted((each["ts"], each["ts"] + each["dur"]) for each in events)


def _covered(moments, intervals):
    starts, ends = np.sort(np.reshape(intervals, (-1, 2)), axis=0).T
    return np.searchsorted(starts, moments) > np.searchsorted(ends, moments)
