from dataclasses import dataclass

import torch

from lightning_fastload.extend import Backend, Batch, Produced, in_processes, in_threads


@dataclass(eq=False)
class SoundBatch(Batch):
    unpacks_as = ("waves", "targets")

    waves: torch.Tensor
    targets: torch.Tensor
    ids: torch.Tensor


class CpuBackend(Backend):
    def start(self):
        self.reader = self.stage(self.task, in_processes(self.settings))

    def run(self, batches):
        for planned, waves, spans in self.reader.run(batches):
            batch = SoundBatch(*map(torch.from_numpy, (waves, self.task.targets[planned.ids], planned.ids)))
            yield Produced(batch, samples=len(planned), spans=spans)


class ThreadsBackend(CpuBackend):
    def start(self):
        self.reader = self.stage(self.task, in_threads(self.settings, "sound", self.workers))
