"""The errors and the warning that this package raises on purpose."""


class FastloadError(Exception):
    """Base of every error that names a cause which the user can fix."""


class ConfigError(FastloadError, ValueError):
    """An option is invalid, or the chosen backend cannot honour it."""


class BackendUnavailableError(FastloadError, RuntimeError):
    """A backend or source needs a library or a device that this machine lacks."""


class DataError(FastloadError, ValueError):
    """The dataset is missing, malformed or inconsistent."""


class BadFileError(DataError):
    """One sample's file cannot be used."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot load {self.path}: {self.reason}"


class WorkerError(FastloadError, RuntimeError):
    """Producing a batch raised, crashed or stalled."""


class FastloadWarning(UserWarning):
    """The run goes on, but not quite as asked."""
