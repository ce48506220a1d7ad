"""Whether each backend is usable. Pure functions of a described machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lightning_fastload.core.kind import Need
from lightning_fastload.doctor.machine import BackendModule, Machine
from lightning_fastload.doctor.rules import libraries
from lightning_fastload.doctor.rules.advice import Advice
from lightning_fastload.doctor.rules.gpu import gpu_problem, torch_problem

RULES: dict[Need, Callable[[Machine], Advice | None]] = {
    "gpu": gpu_problem,
    "torchvision": libraries.torchvision_problem,
    "nvjpeg": libraries.nvjpeg_problem,
    "dali": libraries.dali_problem,
    "dali-gpu": libraries.dali_gpu_problem,
    "dgl": libraries.dgl_problem,
    "dgl-gpu": libraries.dgl_gpu_problem,
    "pyav": libraries.pyav_problem,
    "nvdec": libraries.video_decoder_problem,
}


@dataclass(frozen=True)
class BackendVerdict:
    kind: str
    name: str
    usable: bool
    reason: str
    fix: str | None = None


def judge_backends(machine: Machine) -> list[BackendVerdict]:
    return [_judge(machine, module) for module in machine.modules]


def _judge(machine: Machine, module: BackendModule) -> BackendVerdict:
    needs: Sequence[Need] = [*module.needs, "gpu"] if module.needs_gpu else module.needs
    for rule in (torch_problem, *(RULES[need] for need in needs)):
        if problem := rule(machine):
            return BackendVerdict(module.kind, module.name, False, problem.reason, problem.fix)
    if module.error:
        reason = f"It cannot be imported: {module.error}. Look for conflicts."
        return BackendVerdict(module.kind, module.name, False, reason, "pip check")
    works = "Its libraries work on a GPU here." if "gpu" in needs else "Its libraries work here."
    caveat = _dgl_batch_caveat(machine, needs) if module.makes_dgl_batches else None
    advice = caveat or Advice(module.note or works)
    return BackendVerdict(module.kind, module.name, True, advice.reason, advice.fix)


def _dgl_batch_caveat(machine: Machine, needs: Sequence[Need]) -> Advice | None:
    if problem := libraries.dgl_problem(machine):
        return Advice(f'With batch_format="pyg" only. {problem.reason}', problem.fix)
    if not machine.working_gpus:
        return None
    if problem := libraries.dgl_gpu_problem(machine):
        return Advice(f'Batches reach a GPU with batch_format="pyg" only. {problem.reason}', problem.fix)
    if not machine.dgl.tensor_adapter:
        instead = "" if "dgl-gpu" in needs else ' or batch_format="pyg"'
        return Advice(f"On a GPU it needs side_stream=False{instead}: DGL has no tensor adapter for this torch.")
    return None
