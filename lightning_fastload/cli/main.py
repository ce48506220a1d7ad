"""The entry point. It imports a subcommand only when that is run, so that `--help` answers at once."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from lightning_fastload.core.errors import FastloadError

# Name: (module with `main(command, arguments) -> int`, summary).
_COMMANDS = {
    "demo": ("demo.command", "train on generated data with each backend and compare them"),
    "fit": ("lightning", "train from a LightningCLI config"),
    "validate": ("lightning", "run validation from a LightningCLI config"),
    "test": ("lightning", "run the test split from a LightningCLI config"),
    "predict": ("lightning", "predict from a LightningCLI config"),
    "tune": ("tune", "find the best backend and number of workers, and say what limits them"),
    "check": ("check", "scan a dataset and list its bad files"),
    "preview": ("preview", "write a picture of augmented samples"),
    "cache": ("cache", "list or clear the caches, or fill an image cache ahead of training"),
    "report": ("report", "make an HTML page from the callbacks' records"),
    "doctor": ("doctor", "say which backends this machine can run, and how to get the others"),
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:10}{summary}" for name, (_, summary) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="fastload",
        usage="fastload COMMAND [options]",
        description="Fast, exact data loading for PyTorch Lightning.",
        epilog=f"commands:\n{listing}\n\n`fastload COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of the commands below")
    command = parser.parse_args(arguments[:1]).command
    try:
        return import_module(f"{__package__}.{_COMMANDS[command][0]}").main(command, arguments[1:])
    except FastloadError as error:
        print(f"fastload {command}: {error}", file=sys.stderr)
        return 1
