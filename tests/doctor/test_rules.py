import itertools
import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from lightning_fastload.core.kind import Need
from lightning_fastload.core.registry import load_kind
from lightning_fastload.doctor.machine import BackendModule, Dali, Dgl, Driver, Gpu, Library, Torch
from lightning_fastload.doctor.report import as_json, as_text
from lightning_fastload.doctor.rules.backends import RULES
from lightning_fastload.doctor.rules.findings import findings
from lightning_fastload.doctor.rules.gpu import has_kernels
from tests.doctor.machines import A100, GIB, LAPTOP, SERVER, SHORT_OF_FILES, changed, of_images, unusable, verdicts

IMAGE, VIDEO = of_images(*load_kind("image").backends), {f"video/{name}" for name in load_kind("video").backends}
DALI_GPU = of_images("dali-gpu") | {"video/dali-gpu"}
DALI = DALI_GPU | of_images("dali-cpu") | {"video/dali-cpu"}
ON_GPU = DALI_GPU | of_images("torch-gpu") | {"graph/dgl-gpu", "graph/dgl-uva", "graph/torch-gpu"}
DGL_GPU = {"graph/dgl-gpu", "graph/dgl-uva"}
DGL = DGL_GPU | {"graph/dgl-cpu"}
NEW_TORCH = {"version": "2.14.1+cu130", "cuda": "13.0", "architectures": ["sm_75", "sm_80", "sm_120", "compute_120"]}
NEW_DRIVER = {"version": "580.65.06", "cuda": "13.0"}
NO_CUDA = {"gpu_count": 0}
NO_DEVICE = Driver("550.90.07", "12.4", 100)


def assert_advice(advice, reason, fix):
    assert reason in advice.reason
    assert advice.fix is None if fix is None else advice.fix.endswith(fix)


def failing(name, capability):
    return [Gpu(0, name, capability, 16 * GIB, error="RuntimeError: no kernel image")]


def test_every_need_that_a_backend_can_declare_has_its_rule():
    assert set(RULES) == set(get_args(Need))


def test_a_sound_server_runs_everything():
    assert (unusable(SERVER), findings(SERVER)) == (set(), [])
    assert not any(verdict.fix for verdict in verdicts(SERVER).values())


@pytest.mark.parametrize(
    ("machine", "reason", "fix"),
    [
        (LAPTOP, "no NVIDIA GPU", None),
        (changed(LAPTOP, host={"nvidia_pci_devices": 1}), "driver 525 or newer", "sudo ubuntu-drivers install"),
        (changed(LAPTOP, host={"nvidia_pci_devices": 1, "system": "rhel"}, torch=NEW_TORCH), "580 or newer", None),
        (changed(LAPTOP, host={"container": "docker"}, driver=Driver("550.1")), "host has one", "--gpus all IMAGE"),
        (changed(LAPTOP, host={"container": "docker"}), "host may have none", "--gpus all IMAGE"),
        (changed(LAPTOP, host={"container": "apptainer", "slurm_job": True}), "--nv", "--nv IMAGE fastload doctor"),
        (changed(LAPTOP, host={"container": "kubernetes"}), "nvidia.com/gpu", None),
        (changed(LAPTOP, host={"container": "docker"}, driver=NO_DEVICE), "driver but no GPU", None),
        (changed(LAPTOP, host={"slurm_job": True}, driver=NO_DEVICE), "job has no GPU", "--gpus=1 fastload doctor"),
        (changed(LAPTOP, host={"visible_devices": ""}, driver=NO_DEVICE), "hides", "unset CUDA_VISIBLE_DEVICES"),
        (changed(LAPTOP, driver=Driver("550.1", "12.4", 803)), "does not match the kernel module", "sudo reboot"),
        (changed(LAPTOP, host={"slurm_job": True}, driver=Driver("550.1", "12.4", 803)), "on the host", None),
        (changed(LAPTOP, driver=Driver(None, None, 34)), "stub", "unset LD_LIBRARY_PATH"),
        (changed(LAPTOP, driver=Driver("550.1", "12.4", 999)), "CUDA error 999", "nvidia-smi"),
        (changed(LAPTOP, driver=Driver(error="it crashed")), "driver does not work: it crashed", "nvidia-smi"),
        (changed(SERVER, torch=Torch(True, "2.14.1+cpu")), "built without CUDA", "/cu126"),
        (changed(SERVER, torch=Torch(True, "2.14.1+cpu"), driver=NEW_DRIVER), "built without CUDA", "/cu130"),
        (changed(SERVER, torch=NEW_TORCH | NO_CUDA), "CUDA 13.0, but the driver supports 12.4", "/cu126"),
        (changed(SERVER, torch=NO_CUDA, driver={"cuda": "11.4"}), "driver 525 or newer", "ubuntu-drivers install"),
        (changed(SERVER, torch=NEW_TORCH | NO_CUDA | {"version": "2.9.0a0+ab12.nv25.9"}), "same vendor", None),
        (changed(SERVER, torch=NO_CUDA | {"gpu_error": "it crashed"}), "cannot start CUDA: it crashed", None),
        (changed(SERVER, torch=NEW_TORCH, driver=NEW_DRIVER, gpus=failing("V100", (7, 0))), "no kernels", "/cu126"),
        (changed(SERVER, driver={"cuda": "12.8"}, gpus=failing("RTX 5090", (12, 0))), "capability 12.0", "/cu128"),
        (changed(SERVER, gpus=[replace(A100, error="out of memory")]), "GPU 0: out of memory", "nvidia-smi"),
    ],
)
def test_why_no_gpu_works(machine, reason, fix):
    assert unusable(machine) == ON_GPU
    for advice in (*(verdicts(machine)[name] for name in ON_GPU), findings(machine)[0]):
        assert_advice(advice, reason, fix)


def test_a_gpu_that_works_outranks_versions():
    assert not unusable(changed(SERVER, torch={"cuda": "12.9"}, driver={"cuda": "12.0"}))
    assert not unusable(changed(SERVER, driver=Driver(), dali={"version": "2.0.0+ppu1"}))


@pytest.mark.parametrize(
    ("architectures", "capability", "expected"),
    [
        (["sm_80"], (8, 9), True),
        (["sm_86"], (8, 0), False),
        (["sm_80", "sm_90a"], (12, 0), False),
        (["sm_90", "compute_90"], (12, 0), True),
        (["sm_100"], (10, 3), True),
        (["gfx942"], (9, 4), True),
    ],
)
def test_kernels(architectures, capability, expected):
    assert has_kernels(architectures, capability) == expected


CUDA_13_DALI = {"cuda_major": 13, "packages": {"nvidia-dali-cuda130": "2.4.0"}}
CPU_DGL = Dgl(True, "2.1.0")


@pytest.mark.parametrize(
    ("parts", "lost", "reason", "fix"),
    [
        ({"dali": Dali()}, DALI, "not installed", "pip install nvidia-dali-cuda120"),
        ({"dali": Dali(), "torch": NEW_TORCH, "driver": NEW_DRIVER}, DALI, "not installed", "nvidia-dali-cuda130"),
        ({"dali": Dali(), "driver": NEW_DRIVER}, DALI, "not installed", "nvidia-dali-cuda120"),
        ({"dali": Dali(), "host": {"system": "windows"}}, DALI, "only for Linux", None),
        ({"dali": {"version": "1.40.0"}}, DALI, "older than", "pip install nvidia-dali-cuda120"),
        ({"dali": {"error": "it crashed"}}, DALI, "it crashed", "cuda120 && pip install nvidia-dali-cuda120"),
        (
            {"dali": CUDA_13_DALI | {"gpu_error": "x"}},
            DALI_GPU,
            "built for CUDA 13, but the driver supports 12.4",
            "pip uninstall -y nvidia-dali-cuda130 && pip install nvidia-dali-cuda120",
        ),
        ({"dali": {"gpu_error": "dlopen libnppicc.so failed"}}, DALI_GPU, "libnppicc", "pip install nvidia-npp-cu12"),
        (
            {"driver": {"video_decoder": False}, "host": {"container": "docker"}},
            {"video/dali-gpu"},
            "libnvcuvid",
            "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video IMAGE",
        ),
        ({"pyav": Library()}, VIDEO, "not installed", "pip install av"),
        ({"torchvision": {"gpu_error": "no nvjpeg"}}, of_images("torch-gpu"), "no nvjpeg", 'cu12[nvjpeg]"'),
        (
            {"torchvision": {"error": "no nms"}},
            IMAGE,
            "no nms",
            "/cu126",
        ),
        ({"dgl": Dgl(), "torch": NEW_TORCH}, DGL, "not installed", 'pip install "dgl>=2.1" pydantic'),
        ({"dgl": Dgl(), "host": {"python": "3.13.1"}}, DGL, "Python 3.13.1", "python3.12 -m venv .venv"),
        ({"dgl": {"error": "No module named 'pydantic'"}}, DGL, "does not work", "pip install pydantic"),
        ({"dgl": {"error": "DGL is set up for mxnet. Set DGLBACKEND"}}, DGL, "mxnet", "export DGLBACKEND=pytorch"),
        ({"dgl": {"error": "it crashed", "version": "2.1.0+ppu1"}}, DGL, "same vendor", None),
        ({"dgl": CPU_DGL}, DGL_GPU, "has no CUDA", "/torch-2.6/cu124/repo.html"),
        ({"dgl": CPU_DGL, "torch": NEW_TORCH}, DGL_GPU, "'torch-gpu' needs none", None),
        ({"dgl": {"gpu_error": "no kernel image"}, "torch": NEW_TORCH}, DGL_GPU, "no kernel image", None),
        ({"torch": Torch(True, "2.6.0", error="bad ELF")}, set(verdicts(SERVER)), "bad ELF", "/cu126"),
    ],
)
def test_a_library_takes_only_its_own_backends_with_it(parts, lost, reason, fix):
    machine = changed(SERVER, **parts)
    assert unusable(machine) == lost
    for name in lost:
        assert_advice(verdicts(machine)[name], reason, fix)


def test_a_vendors_dali_is_never_replaced():
    builds = [
        ("1.44.0+ppu202412182301.ce",) * 2,
        ("2.0.0+ppu1", "2.0.0"),
        ("2.0.0", "2.0.0+ppu1"),
        (None, "2.0.0+cu12"),
    ]
    faults = [{"error": "it crashed"}, {"gpu_error": "libnppig.so"}, {"gpu_error": "x", "cuda_major": 13}]
    for (version, package), fault, base in itertools.product(builds, faults, (SERVER, LAPTOP)):
        dali = {"version": version, "packages": {"nvidia-dali-cuda110": package}} | fault
        machine = changed(base, dali=dali)
        assert "pip" not in as_text(machine)
        if base is SERVER:
            assert "same vendor" in verdicts(machine)["image/dali-gpu"].reason


@pytest.mark.parametrize(
    ("dgl", "caveat"),
    [
        (Dgl(), 'With batch_format="pyg" only'),
        (CPU_DGL, 'reach a GPU with batch_format="pyg" only'),
        ({"tensor_adapter": False}, "side_stream=False"),
    ],
)
def test_our_graph_backends_say_what_they_lose_with_dgl(dgl, caveat):
    for name in ("graph/cpu", "graph/torch-gpu"):
        verdict = verdicts(changed(SERVER, dgl=dgl))[name]
        assert verdict.usable
        assert caveat in verdict.reason


def test_backends_of_other_packages_and_failed_imports():
    modules = [BackendModule("image", "theirs", needs_gpu=True), BackendModule("graph", "cpu", error="no numba")]
    assert unusable(changed(SERVER, modules=modules)) == {"graph/cpu"}
    assert unusable(changed(LAPTOP, modules=modules)) == {"image/theirs", "graph/cpu"}


SMALL_SHM = {"shm_free_bytes": 64 << 20}


@pytest.mark.parametrize(
    ("parts", "topic", "reason", "fix"),
    [
        ({"host": SMALL_SHM | {"container": "docker"}}, "shared_memory", "64 MiB", "--shm-size=8g IMAGE"),
        ({"host": SMALL_SHM | {"container": "kubernetes"}}, "shared_memory", "emptyDir", None),
        ({"host": {"open_files": 256}}, "open_files", "256", "ulimit -n 65536"),
        ({"host": {"open_files": 256, "open_files_hard": 256}}, "open_files", "hard limit", None),
        ({"host": {"usable_cores": 2, "slurm_job": True}}, "cores", "2 of 64", "--cpus-per-task=16 fastload doctor"),
        ({"host": {"numa_nodes": {0: 32}}}, "numa", "GPU 1 is on NUMA node 1", "topo -m"),
        ({"gpus": [replace(A100, index=n, peers=[]) for n in range(3)]}, "peer_access", "3 of 3 pairs", "topo -m"),
        ({"gpus": [replace(A100, pinned_gb_per_s=1.6)]}, "copy_rate", "1.6 GB/s", "--format=csv"),
        ({"gpus": [A100, replace(A100, index=1, error="busy")]}, "gpu", "GPU 1: busy", "nvidia-smi"),
        ({"torch": {"nccl": None}}, "nccl", "gloo", None),
        ({"torch": {"cudnn_error": "see LD_LIBRARY_PATH"}}, "cudnn", "does not work", "unset LD_LIBRARY_PATH"),
        ({"toolkit": {"version": "11.8"}}, "toolkit", "CUDA 11.8", None),
        ({"dali": CUDA_13_DALI, "driver": NEW_DRIVER}, "dali", "two sets", None),
        ({"dali": {"packages": {"a-dali": "2.0", "b-dali": "2.0"}}}, "dali", "overwrite", None),
    ],
)
def test_findings_cost_no_backend(parts, topic, reason, fix):
    machine = changed(SERVER, **parts)
    (finding,) = findings(machine)
    assert (finding.topic, unusable(machine)) == (topic, set())
    assert_advice(finding, reason, fix)


def test_the_text_has_every_fact():
    text = as_text(SERVER, width=200)
    for fact in (
        "550.90.07, supports CUDA 12.4",
        "12.4 in /usr/local/cuda",
        "2.6.0+cu124, built for CUDA 12.4",
        "9.1.0",
        "2.21.5",
        "A100, 80.0 GiB, compute capability 8.0; NUMA node 1; peer access to 0; copies at 24.0 GB/s pinned, 9.5 GB/s",
        "64 usable of 64",
        "node 0 with 32 CPUs, node 1 with 32 CPUs",
        "256.0 GiB free",
        "4096, hard limit 524288",
        "2.4.0, built for CUDA 12",
    ):
        assert fact in text


def test_kinds_with_the_same_backends_share_a_list():
    headings = [line for line in as_text(LAPTOP).splitlines() if line.endswith(" backends")]
    assert headings == [
        f"{kinds} backends" for kinds in ("Image, segmentation and detection", "Video", "Graph", "Dataset")
    ]


def test_the_json_of_version_1():
    def without_wording(text):
        return json.loads(text, object_hook=lambda entry: entry | {"reason": ""} if "reason" in entry else entry)

    stored = Path(__file__).parent / "stored" / "v1" / "doctor.json"
    now, then = without_wording(as_json(SHORT_OF_FILES)), without_wording(stored.read_text())
    kinds = {backend["kind"] for backend in then["backends"]}  # Later kinds only add to the list.
    assert now | {"backends": [backend for backend in now["backends"] if backend["kind"] in kinds]} == then


def test_the_json_without_a_gpu():
    report = json.loads(as_json(LAPTOP))
    assert report["findings"] == [{"topic": "gpu", "reason": "This machine has no NVIDIA GPU.", "fix": None}]
