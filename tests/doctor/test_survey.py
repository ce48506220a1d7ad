"""The real command and its probes, against libraries that really raise, crash and hang."""

import json
import os
import subprocess
import sys

import pytest
import torch

from lightning_fastload.cli.main import main
from lightning_fastload.doctor.machine import Dali, Dgl, Gpu, Toolkit
from lightning_fastload.doctor.probes import cuda as cuda_probes
from lightning_fastload.doctor.probes import libraries as library_probes
from lightning_fastload.doctor.probes.host import read_driver_version, read_host, read_toolkit
from lightning_fastload.doctor.probes.isolation import run_probe
from lightning_fastload.doctor.survey import merge_gpus, survey
from tests.doctor.machines import LAPTOP, changed, of_images

RAISES = "raise OSError('libcudart.so.11: cannot open shared object file')"
CRASHES = "import ctypes; ctypes.string_at(0)"
PATIENCE_S = 300


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def broken(root, dali, dgl=""):
    """Packages that take the place of DALI and DGL. NVIDIA's others stay where they are."""
    namespace = "import pkgutil; __path__ = pkgutil.extend_path(__path__, __name__)"
    return write(root, {"nvidia/__init__.py": namespace, "nvidia/dali/__init__.py": dali, "dgl/__init__.py": dgl})


def doctor(libraries, *flags):
    """The output of the command on a machine where `libraries` come first and no GPU is visible."""
    command = [sys.executable, "-m", "lightning_fastload", "doctor", "--timeout", str(PATIENCE_S), *flags]
    environment = os.environ | {"PYTHONPATH": str(libraries), "CUDA_VISIBLE_DEVICES": "", "COLUMNS": "500"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def test_json_with_a_vendors_dali_that_crashes_and_a_dgl_that_raises(tmp_path):
    dali = f"__version__ = '2.0.0+ppu1'\nprint('noise')\n{CRASHES}"
    report = json.loads(doctor(broken(tmp_path, dali, RAISES), "--json"))
    machine, backends = report["machine"], {f"{each['kind']}/{each['name']}": each for each in report["backends"]}
    assert (report["version"], machine["gpus"]) == (1, [])
    assert (machine["torch"]["version"], machine["torch"]["cuda"]) == (torch.__version__, torch.version.cuda)
    assert "crashed (Segmentation fault" in backends["image/dali-cpu"]["reason"]
    assert (machine["dali"]["version"], backends["image/dali-cpu"]["fix"]) == ("2.0.0+ppu1", None)
    assert "OSError: libcudart.so.11" in backends["graph/dgl-cpu"]["reason"]
    usable = {name for name, backend in backends.items() if backend["usable"]} - {"video/cpu"}
    assert usable == of_images("cpu", "pytorch", "synthetic") | {"graph/cpu", "dataset/cpu", "dataset/pytorch"}


def test_text_with_a_dali_that_raises_and_a_dgl_that_crashes(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(broken(tmp_path, RAISES, CRASHES))
    monkeypatch.setenv("COLUMNS", "500")
    # The other probes each import torch, and the test above runs them.
    dali, dgl = (run_probe(probe, None, timeout_s=PATIENCE_S) for probe in (library_probes.dali, library_probes.dgl))
    machine = changed(LAPTOP, dali=Dali(**dali), dgl=Dgl(**dgl))
    monkeypatch.setattr("lightning_fastload.cli.doctor.survey", lambda timeout_s: machine)
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert "dali-cpu   no  DALI does not work: OSError: libcudart.so.11" in text
    assert "dgl-cpu    no  DGL does not work: it crashed (Segmentation fault" in text
    assert "pip install nvidia-dali-cuda1" in text


def test_a_bad_timeout_is_refused(capsys):
    assert main(["doctor", "--timeout", "0"]) == 1
    assert "--timeout" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("code", "timeout_s", "error"),
    [
        ("import time; time.sleep(999)", 1, "it gave no answer within --timeout 1"),
        ("import os; os._exit(0)", PATIENCE_S, "it ended the process with status 0"),
        ("raise SystemExit('no')", PATIENCE_S, "SystemExit: no"),
        ("import os; os.write(1, b'\\xff\\x1b bad'); os.abort()", PATIENCE_S, "after printing: \ufffd bad"),
        ("raise ValueError('long\\n' * 9999 + 'end')", PATIENCE_S, "long end"),
    ],
)
def test_other_ways_for_an_import_to_fail(tmp_path, monkeypatch, code, timeout_s, error):
    monkeypatch.syspath_prepend(broken(tmp_path, code))
    found = run_probe(library_probes.dali, None, timeout_s=timeout_s)["error"]
    assert found.endswith(error)
    assert len(found) < 500


def test_what_is_missing_or_left_over_is_not_installed(tmp_path, monkeypatch):
    (tmp_path / "left_over").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("left_over", "absent_parent.dali"):
        assert library_probes.locate(name) == {"installed": False}


@pytest.mark.dali
def test_the_real_dali():
    facts = run_probe(library_probes.dali, None, timeout_s=PATIENCE_S)
    assert "error" not in facts
    assert facts["packages"] == {f"nvidia-dali-cuda{facts['cuda_major']}0": facts["version"]}


@pytest.mark.dgl
def test_the_real_dgl():
    facts = run_probe(library_probes.dgl, None, timeout_s=PATIENCE_S)
    assert "error" not in facts
    assert facts["has_cuda"] == ("+cu" in facts["version"])


@pytest.mark.gpu
def test_a_real_gpu():
    machine = survey()
    assert [gpu.name for gpu in machine.working_gpus] == list(map(torch.cuda.get_device_name, range(len(machine.gpus))))
    assert machine.driver.status == 0
    assert machine.torchvision.gpu_error is None
    assert min(machine.gpus[0].pinned_gb_per_s, machine.gpus[0].pageable_gb_per_s) > 0


def test_the_copy_rate_is_the_median_after_warming_up(monkeypatch):
    clock = iter([tick for seconds in (9, 1, 2, 2, 2, 2, 3, 50) for tick in (0, seconds / 1000)])
    monkeypatch.setattr(cuda_probes, "perf_counter", lambda: next(clock))
    assert cuda_probes.copy_rate(torch.ones(1_000_000), torch.device("cpu")) == 2.0


def test_cudnn_changed_its_numbering_with_9():
    assert list(map(cuda_probes.cudnn_release, (8907, 92400, None))) == ["8.9.7", "9.24.0", None]


def test_the_drivers_and_torchs_views_of_a_gpu_are_joined():
    gpu = {"index": 0, "name": "T4", "capability": [7, 5], "memory_bytes": 1}
    assert merge_gpus([gpu | {"numa_node": 1}], [gpu | {"peers": []}]) == [Gpu(0, "T4", (7, 5), 1, 1, [])]


def test_the_host_is_read_from_its_files(tmp_path):
    devices = {"gpu": ("0x10de", "0x030200"), "its-audio": ("0x10de", "0x040300"), "other": ("0x8086", "0x030000")}
    for name, (vendor, kind) in devices.items():
        write(tmp_path / "sys/bus/pci/devices" / name, {"vendor": f"{vendor}\n", "class": f"{kind}\n"})
    banner = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\nGCC version: 13.3.0 \n"
    write(tmp_path, {".dockerenv": "", "etc/os-release": 'VERSION_ID="9"\nID="rhel"\n'})
    write(tmp_path, {"proc/driver/nvidia/version": banner})
    host = read_host(tmp_path, {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": ""})
    assert (host.system, host.container, host.nvidia_pci_devices) == ("rhel", "docker", 1)
    assert (host.slurm_job, host.visible_devices, host.shm_bytes) == (True, "", None)
    assert read_host(tmp_path, {"APPTAINER_CONTAINER": "a.sif"}).container == "apptainer"
    assert (read_driver_version(tmp_path), read_driver_version(tmp_path / "bare")) == ("580.65.06", None)
    assert read_host(tmp_path / "bare", {}).container is None


def test_the_toolkit_is_found_where_extensions_look(tmp_path):
    assert read_toolkit(tmp_path, {}) == Toolkit()
    assert read_toolkit(tmp_path, {"CUDA_VERSION": "13.0.2"}) == Toolkit("13.0.2")
    write(tmp_path, {"usr/local/cuda/version.json": '{"cuda": {"version": "12.6.3"}}', "broken/version.json": "[]"})
    assert read_toolkit(tmp_path, {"CUDA_HOME": str(tmp_path / "broken")}).version == "12.6.3"
    write(tmp_path, {"opt/bin/nvcc": "#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'"})
    (tmp_path / "opt/bin/nvcc").chmod(0o755)
    assert read_toolkit(tmp_path, {"PATH": str(tmp_path / "opt/bin")}) == Toolkit("11.8", str(tmp_path / "opt"))
