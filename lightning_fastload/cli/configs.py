"""Smoothing two edges of jsonargparse, for the commands that read a config."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.tables.text import as_utf8

CONFIG_FLAGS = ("-c", "--config")


def with_readable_configs(arguments: list[str]) -> list[str]:
    """The arguments, with its text in the place of each config that is in another encoding, such as PowerShell's."""
    result: list[str] = []
    for argument in arguments:
        flag, _, path = argument.partition("=")
        if result and result[-1] in CONFIG_FLAGS:
            result[-1] = f"--config={_path_or_text(argument)}"
        else:
            result.append(f"--config={_path_or_text(path)}" if path and flag in CONFIG_FLAGS else argument)
    return result


def _path_or_text(path: str) -> str:
    try:
        if Path(path).is_file():  # A pipe can be read only once.
            Path(path).read_text()
    except UnicodeDecodeError:
        return as_utf8(Path(path).read_bytes(), path).decode()
    except OSError:
        pass  # The parser names it.
    return path


@contextmanager
def plain_errors() -> Iterator[None]:
    """Lets our own error through, where the parser has wrapped it in a report on every type that it tried."""
    try:
        yield
    except ValueError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, FastloadError):
            cause = cause.__cause__
        if cause is None or cause is error:
            raise
        raise cause from None
