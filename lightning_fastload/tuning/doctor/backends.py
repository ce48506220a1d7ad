"""Whether each backend is usable. Pure functions of a described machine."""

from collections.abc import Callable
from dataclasses import dataclass

from lightning_fastload.tuning.doctor import library_rules as rules
from lightning_fastload.tuning.doctor.advice import Advice
from lightning_fastload.tuning.doctor.gpu_rules import gpu_problem, torch_problem
from lightning_fastload.tuning.doctor.machine import BackendModule, Machine

Rule = Callable[[Machine], Advice | None]

_IMAGES, _VIDEOS = (rules.torchvision_problem,), (rules.pyav_problem,)
_DALI_GPU = (gpu_problem, rules.dali_problem, rules.dali_gpu_problem)
_DGL_GPU = (gpu_problem, rules.dgl_problem, rules.dgl_gpu_problem)

NEEDS: dict[str, dict[str, tuple[Rule, ...]]] = {
    "image": {
        "cpu": _IMAGES,
        "dali-cpu": (*_IMAGES, rules.dali_problem),
        "dali-gpu": (*_IMAGES, *_DALI_GPU),
        "torch-gpu": (*_IMAGES, gpu_problem, rules.nvjpeg_problem),
        "pytorch": _IMAGES,
        "synthetic": _IMAGES,
    },
    "video": {
        "cpu": _VIDEOS,
        "dali-cpu": (*_VIDEOS, rules.dali_problem),
        "dali-gpu": (*_DALI_GPU, *_VIDEOS, rules.video_decoder_problem),
    },
    "graph": {
        "cpu": (),
        "dgl-cpu": (rules.dgl_problem,),
        "dgl-gpu": _DGL_GPU,
        "dgl-uva": _DGL_GPU,
        "torch-gpu": (gpu_problem,),
    },
    "dataset": {"cpu": (), "pytorch": ()},
}
"""What each built-in backend needs besides torch. The first rule that fails is the one to act on."""


@dataclass(frozen=True)
class Verdict:
    kind: str
    name: str
    usable: bool
    reason: str
    fix: str | None = None


def judge_backends(machine: Machine) -> list[Verdict]:
    return [_judge(machine, module) for module in machine.modules]


def _judge(machine: Machine, module: BackendModule) -> Verdict:
    kind, name = module.kind, module.name
    needs = NEEDS[kind].get(name, (gpu_problem,) if module.needs_gpu else ())
    for rule in (torch_problem, *needs):
        if problem := rule(machine):
            return Verdict(kind, name, False, problem.reason, problem.fix)
    if module.error:
        return Verdict(kind, name, False, f"It cannot be imported: {module.error}. Look for conflicts.", "pip check")
    on_gpu = gpu_problem in needs
    caveat = _graph_caveat(machine, needs) if kind == "graph" else None
    if (kind, name) == ("video", "dali-cpu"):
        caveat = Advice("For VP8, VP9 and MJPEG only, which is all that DALI decodes on the CPU.")
    advice = caveat or Advice("Its libraries work on a GPU here." if on_gpu else "Its libraries work here.")
    return Verdict(kind, name, True, advice.reason, advice.fix)


def _graph_caveat(machine: Machine, needs: tuple[Rule, ...]) -> Advice | None:
    """DGL's blocks are the default format of a batch, also on our own backends."""
    if problem := rules.dgl_problem(machine):
        return Advice(f'With batch_format="pyg" only. {problem.reason}', problem.fix)
    if not machine.working_gpus:
        return None
    if problem := rules.dgl_gpu_problem(machine):
        return Advice(f'Batches reach a GPU with batch_format="pyg" only. {problem.reason}', problem.fix)
    if not machine.dgl.tensor_adapter:
        instead = "" if rules.dgl_gpu_problem in needs else ' or batch_format="pyg"'
        return Advice(f"On a GPU it needs side_stream=False{instead}: DGL has no tensor adapter for this torch.")
    return None
