"""Short monitored runs, real and scripted."""

import time

from lightning_fastload import DeviceOverlap, LoaderLatency
from lightning_fastload.monitor.measure.accumulator import StatsAccumulator
from lightning_fastload.monitor.measure.figures import figures_of
from lightning_fastload.monitor.measure.stats import PassStats, Setting
from lightning_fastload.monitor.measure.timeline import Moments, Step
from tests.support.trainers import Recorder, quiet_trainer


class Sleeper(Recorder):
    """Its steps take `seconds` and no CPU."""

    def __init__(self, seconds=0.0):
        super().__init__(self.sleep)
        self.seconds = seconds

    def sleep(self, batch):
        time.sleep(self.seconds)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        super().validation_step(batch, batch_idx)

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        super().test_step(batch, batch_idx)

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return super().predict_step(batch, batch_idx)


def monitored(callbacks=(), report_dir=None, **options):
    """A Trainer with both callbacks, and its LoaderLatency."""
    latency = LoaderLatency(report_dir)
    trainer = quiet_trainer(callbacks=[*callbacks, latency, DeviceOverlap()], **({"max_epochs": 1} | options))
    return trainer, latency


def fit(model, *data, **options):
    trainer, latency = monitored(**options)
    trainer.fit(model, *data)
    return latency


def short(figures):
    """Figures under the last parts of their keys."""
    return {key.rpartition("/")[2]: value for key, value in figures.items()}


def short_figures(stats):
    return short(figures_of(stats))


def samples_per_batch(figures):
    figures = short(figures)
    return round(figures["samples_per_s"] * figures["wait_ms_mean"] / 1000 / figures["wait_fraction"], 6)


def turn(asked, wait=0.0, transfer=0.0, step=0.0):
    start = asked + wait + transfer
    return Moments(asked, asked + wait, start, start, start + step, start + step)


def accumulated(steps, rank=0, **setting):
    accumulator = StatsAccumulator(PassStats(rank=rank, setting=Setting(**setting)), timeline_steps=5)
    for step in steps:
        accumulator.add(step)
    return accumulator.finish()


def on_cpu(count, wait, step, other=0.0, transfer=0.0, **fields):
    for number in range(count):
        moments = turn(number * (wait + transfer + step + other), wait, transfer, step)
        yield Step(moments, moments, samples=10, **fields)


def on_a_queue(count, wait, launch, kernels, offset=0.0):
    """A host that queues `kernels` seconds of work in `launch` seconds, and a device that does it in order."""
    free = 0.0
    for number in range(count):
        host = turn(number * (wait + launch), wait, step=launch)
        asked, start = max(free, host.asked), max(free, host.start)
        free = max(start + kernels, host.end)
        device = turn(asked - offset, start - asked, step=free - start)
        yield Step(host, device, samples=10, offset=offset)
