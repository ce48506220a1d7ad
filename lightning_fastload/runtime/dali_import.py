"""Importing DALI, with an error that says how to get a working one."""

from typing import Any

from packaging.version import InvalidVersion, Version

from lightning_fastload.core.errors import BackendUnavailableError

OLDEST_DALI = "1.53"


def import_dali(backend: str) -> Any:
    """The `nvidia.dali` module. It is found by importing it, because vendors ship it under other package names."""
    try:
        import nvidia.dali as dali
    except (ImportError, OSError) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name in ("nvidia", "nvidia.dali")
        state = "is not installed" if missing else f"fails to import ({error})"
        fix = f"pip install {_package()}" if missing else "fastload doctor"
        raise BackendUnavailableError(
            f"Backend {backend!r} needs NVIDIA DALI, which {state}. Run `{fix}`, or use backend 'cpu'."
        ) from error
    check_dali_version(backend, dali.__version__)
    return dali


def check_dali_version(backend: str, text: str) -> None:
    try:
        version = Version(text)
    except InvalidVersion:
        return
    if version.release < Version(OLDEST_DALI).release:
        # NVIDIA's wheel would not run on the hardware that a vendor's build is made for.
        fix = "Ask its vendor for a newer build" if version.local else f"Run `pip install --upgrade {_package()}`"
        raise BackendUnavailableError(
            f"Backend {backend!r} needs DALI {OLDEST_DALI} or newer, but {text} is installed. {fix}, "
            "or use backend 'cpu'."
        )


def _package() -> str:
    import torch

    return "nvidia-dali-cuda130" if (torch.version.cuda or "").startswith("13") else "nvidia-dali-cuda120"
