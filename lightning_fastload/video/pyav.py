"""Importing PyAV, with an error that says how to get a working one."""

from lightning_fastload.core.errors import BackendUnavailableError

__all__ = ["av"]

OLDEST_PYAV = 17

_FIX = f'Run `pip install "av>={OLDEST_PYAV}"`.'

try:
    import av
except ImportError as error:
    raise BackendUnavailableError(f"Videos need PyAV, which cannot be imported ({error}). {_FIX}") from error

if int(av.__version__.partition(".")[0]) < OLDEST_PYAV:
    raise BackendUnavailableError(f"Videos need a newer PyAV than {av.__version__}. {_FIX}")
