"""Describes this machine. No library that could be broken is imported into this process."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from lightning_fastload.doctor.machine import Dali, Dgl, Driver, Gpu, Library, Machine, Torch
from lightning_fastload.doctor.probes import cuda as cuda_probes
from lightning_fastload.doctor.probes import libraries as library_probes
from lightning_fastload.doctor.probes.backends import survey_backends
from lightning_fastload.doctor.probes.host import read_driver_version, read_host, read_toolkit
from lightning_fastload.doctor.probes.isolation import Facts, run_probe

DEFAULT_TIMEOUT_S = 120.0
"""Importing torch from a cold network file system can take a minute."""


def survey(timeout_s: float = DEFAULT_TIMEOUT_S) -> Machine:
    """`timeout_s` bounds each probe."""
    host, run = read_host(), partial(run_probe, timeout_s=timeout_s)
    with ThreadPoolExecutor(min(host.usable_cores, 4)) as pool:
        modules = pool.submit(survey_backends, run)
        jobs = [
            pool.submit(run, cuda_probes.driver),
            pool.submit(run, cuda_probes.torch_build),
            pool.submit(run, library_probes.torchvision, None),
            pool.submit(run, library_probes.dali, None),
            pool.submit(run, library_probes.dgl, None),
            pool.submit(run, library_probes.pyav),
        ]
        driver, torch, torchvision, dali, dgl, pyav = (job.result() for job in jobs)
    # Alone, because it times copies.
    used = run(cuda_probes.torch_cuda) if (torch.get("cuda") or torch.get("hip")) and "error" not in torch else {}
    torch_gpus, gpu_error = used.pop("gpus", []), used.pop("error", None)
    gpus = merge_gpus(driver.pop("gpus", []), torch_gpus)
    machine = Machine(
        host=host,
        driver=Driver(read_driver_version(), **driver),
        toolkit=read_toolkit(),
        gpus=gpus,
        torch=Torch(**torch, **used, gpu_count=len(torch_gpus), gpu_error=gpu_error),
        torchvision=Library(**torchvision),
        dali=Dali(**dali),
        dgl=Dgl(**dgl),
        pyav=Library(**pyav),
        modules=modules.result(),
    )
    for gpu in machine.working_gpus[:1]:
        for name in ("torchvision", "dali", "dgl"):
            library = getattr(machine, name)
            if library.installed and not library.error and getattr(library, "has_cuda", True):
                error = run(getattr(library_probes, name), gpu.index).get("error")
                machine = replace(machine, **{name: replace(library, gpu_error=error)})
    return machine


def merge_gpus(of_driver: list[Facts], of_torch: list[Facts]) -> list[Gpu]:
    """The driver sees GPUs that a wrong torch cannot use, and torch those of other makers."""
    merged: dict[int, Facts] = {}
    for gpu in (*of_driver, *of_torch):
        merged.setdefault(gpu["index"], {}).update(gpu, capability=tuple(gpu["capability"]))
    return [Gpu(**gpu) for gpu in merged.values()]
