"""Importing PyAV, with an error that says how to get a working one."""

from typing import Any

from packaging.version import Version

from lightning_fastload.core.errors import BackendUnavailableError

__all__ = ["LENIENT_METADATA", "av"]

OLDEST_PYAV = "17.1"  # Before, a closed decoder and its frames stay until the garbage collector finds them.

_FIX = f'Run `pip install "av>={OLDEST_PYAV}"`.'

try:
    import av
except ImportError as error:
    raise BackendUnavailableError(f"Videos need PyAV, which cannot be imported ({error}). {_FIX}") from error

if (_VERSION := Version(av.__version__)) < Version(OLDEST_PYAV):
    raise BackendUnavailableError(f"Videos need a newer PyAV than {av.__version__}. {_FIX}")

LENIENT_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if _VERSION.major < 19 else {}
"""Lets `av.open` take a file whose tags are not UTF-8. PyAV 19 always does, and has no such option."""
