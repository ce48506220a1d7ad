"""Run the GPU tests and the GPU benchmark from a bare checkout, within 8 minutes, and write a short result file.

python benchmarks/gpu_check.py [--output FILE] [--wheels FOLDER]

It needs torch, torchvision, Lightning, timm and numba. Tests that need anything optional are skipped without it.
"""

import argparse
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS_S, BENCHMARK_S = 300, 150
# Those that are missing are installed into a temporary folder, not into the environment.
SMALL_PACKAGES = ("cloudpickle", "psutil", "pytest", "simplejpeg", "xxhash")


def run(arguments, environment, limit_s):
    """Whether it succeeded, and what it printed."""
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        try:
            command = [sys.executable, *arguments]
            status = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, timeout=limit_s
            ).returncode
        except subprocess.TimeoutExpired:
            status = "timeout"
        log.seek(0)
        print(printed := log.read(), flush=True)
    return status == 0, [
        *printed.splitlines()[-30:],
        f"exit status: {status}, after {time.monotonic() - started:.0f} s",
    ]


def supply_small_packages(folder, wheels):
    if missing := [name for name in SMALL_PACKAGES if importlib.util.find_spec(name) is None]:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--retries=1", "--target", folder]
        install += ["--no-index", "--find-links", wheels] if wheels else []
        # pytest comes with its own needs. The others need only NumPy, and a second copy would shadow the user's.
        for name in missing:
            if subprocess.run([*install, *([] if name == "pytest" else ["--no-deps"]), name]).returncode:
                raise SystemExit(f"Cannot install {name}. Without a network, give --wheels with: {', '.join(missing)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("gpu-results.txt"))
    parser.add_argument("--wheels", help="a folder with wheels of the small packages that are missing")
    parser.add_argument("--rehearse", action="store_true", help="try the command itself on the CPU, with tiny data")
    flags = parser.parse_args()
    import torch

    if not (flags.rehearse or torch.cuda.is_available()):
        raise SystemExit("torch finds no CUDA device. `fastload doctor` says why.")
    card = (
        "A rehearsal on the CPU" if flags.rehearse else f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    )
    lines = [f"{card}; torch {torch.__version__}, CUDA {torch.version.cuda}, Python {platform.python_version()}"]
    tests = [
        "-m",
        "pytest",
        "-m",
        "gpu and not real_data",
        "--skip-missing",
        "-q",
        "--tb=short",
        "-rfE",
        "--disable-warnings",
    ]
    tiny = ["--device=cpu", "--batch-size=4", "--nodes=2000", "--workers=1", "--rounds=1", "--seconds=0.1"]
    steps = {"Tests": (tests, TESTS_S), "Benchmark": (["benchmarks/gpu.py", *(tiny * flags.rehearse)], BENCHMARK_S)}
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        supply_small_packages(folder, flags.wheels)
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH"), folder]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "CI": ""}
        for title, (arguments, limit_s) in steps.items():
            succeeded, printed = run(arguments, environment, limit_s)
            passed, lines = passed and succeeded, [*lines, "", title, *printed]
            flags.output.write_text("\n".join(lines) + "\n")
    print(f"{'Passed' if passed else 'Failed'}. The results are in {flags.output}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
