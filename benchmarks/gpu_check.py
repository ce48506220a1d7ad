"""Run the GPU tests and benchmarks from a bare checkout, the most telling first, and write each result at once.

python benchmarks/gpu_check.py --download wheels [--python-version 3.12]   # with a network
python benchmarks/gpu_check.py [--wheels wheels] [--output FILE]           # without one

It needs torch, torchvision, Lightning, timm and numba. Tests that need anything optional are skipped without it.
"""

import argparse
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
# By module. Those that are missing are installed into a temporary folder, not into the environment.
NEEDED = {name: name for name in ("cloudpickle", "psutil", "pytest", "simplejpeg", "xxhash", "zlib_ng")}
FOR_GRAPHS = {"dateutil": "python-dateutil"} | {name: name for name in ("pandas", "pyarrow", "pytz")}
WANTED = {"nvidia.nvimgcodec": "nvidia-nvimgcodec-cu{cuda}[nvjpeg]"} | FOR_GRAPHS
# They would bring NumPy, of which a second copy would shadow the user's.
WITHOUT_DEPENDENCIES = ("simplejpeg", "pandas")

TELLING_TESTS = ["tests/image/test_on_device.py", "tests/vision/kernels/test_triton.py"]
PYTEST = ["-m", "pytest", "--skip-missing", "-q", "--tb=short", "-rfE", "--disable-warnings", "-p", "no:cacheprovider"]


def checks(rehearses):
    """Title, arguments and the most seconds."""
    on_gpu, quick = ["-m", "gpu and not real_data"], ["-k", "not compiles"]
    tiny = ["--device=cpu", "--batch-size=4", "--workers=1"] * rehearses
    training = ["benchmarks/gpu_training.py", *tiny, *["--model=test_resnet", "--size=32", "--steps=4"] * rehearses]
    loading = ["benchmarks/gpu.py", *tiny, *["--nodes=2000", "--rounds=1", "--seconds=0.1"] * rehearses]
    others = [f"--ignore={path}" for path in TELLING_TESTS]
    return [
        (
            "Pixels, deterministic mode and the Triton kernels",
            [*PYTEST, *TELLING_TESTS, *quick, *on_gpu * (not rehearses)],
            150,
        ),
        ("Training", training, 200),
        ("Loading alone", loading, 120),
        ("The other GPU tests", [*PYTEST, *on_gpu, *others], 300),
    ]


def run(arguments, environment, limit_s, output):
    """Its last lines are in `output` from the moment that they are printed."""
    before, started = output.read_text(), time.monotonic()
    with output.open("a") as log:
        options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log, "start_new_session": True}
        process = subprocess.Popen([sys.executable, *arguments], **options)
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            status = "timeout"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    printed = output.read_text(errors="replace")[len(before) :]
    print(printed, flush=True)
    ending = f"exit status: {status}, after {time.monotonic() - started:.0f} s"
    output.write_text(before + "\n".join([*printed.splitlines()[-60:], ending, ""]))
    return status == 0


def pip(command, package, *options):
    alone = ["--no-deps"] * (package in WITHOUT_DEPENDENCIES)
    return subprocess.run([sys.executable, "-m", "pip", command, "--quiet", "--retries=1", *options, *alone, package])


def is_installed(module):
    return all(importlib.util.find_spec(name) for name in (module.partition(".")[0], module))


def supply(folder, wheels, cuda):
    source = ["--no-index", "--find-links", wheels] if wheels else []
    for module, package in (NEEDED | WANTED).items():
        if not is_installed(module):
            failed = pip("install", package.format(cuda=cuda), "--target", folder, *source).returncode
            if failed and module in NEEDED:
                raise SystemExit(f"Cannot install {package}. Without a network, bring the folder of --download.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("gpu-results.txt"))
    parser.add_argument("--wheels", type=Path, help="the folder of --download; by default `wheels`, if it exists")
    parser.add_argument("--download", type=Path, metavar="FOLDER", help="only fetch the wheels that may be missing")
    parser.add_argument("--python-version", default=platform.python_version(), help="of the machine to download for")
    parser.add_argument("--cuda", choices=["12", "13"], default="12", help="nvImageCodec's; 12 runs on either driver")
    parser.add_argument("--minutes", type=float, default=9, help="the most for all checks; default: %(default)s")
    parser.add_argument("--rehearse", action="store_true", help="try the command itself on the CPU, with tiny data")
    flags, started = parser.parse_args(), time.monotonic()
    if flags.download:
        options = ["--dest", flags.download, "--only-binary=:all:", "--python-version", flags.python_version]
        return max(
            pip("download", each.format(cuda=flags.cuda), *options).returncode for each in (NEEDED | WANTED).values()
        )
    import torch

    if not (flags.rehearse or torch.cuda.is_available()):
        raise SystemExit("torch finds no CUDA device. `fastload doctor` says why.")
    card = (
        "A rehearsal on the CPU" if flags.rehearse else f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    )
    output, passed = flags.output.resolve(), True
    output.write_text(
        f"{card}; torch {torch.__version__}, CUDA {torch.version.cuda}, Python {platform.python_version()}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        supply(folder, flags.wheels or next(ROOT.glob("wheels"), None), flags.cuda)
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH"), folder]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "CI": ""}
        for title, arguments, limit_s in checks(flags.rehearse):
            left_s = 60 * flags.minutes - (time.monotonic() - started)
            output.write_text(f"{output.read_text()}\n{title}{'' if left_s > 0 else ': no time was left'}\n")
            passed &= left_s > 0 and run(
                arguments, environment, left_s if flags.rehearse else min(limit_s, left_s), output
            )
    print(f"{'Passed' if passed else 'Failed'}. The results are in {flags.output}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
