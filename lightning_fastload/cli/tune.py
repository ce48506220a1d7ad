"""`fastload tune`: sweep the loader of a config or a script, or compare the backends on a data path."""

import argparse
import inspect
import os
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import LightningDataModule

from lightning_fastload.cli.configs import CONFIG_FLAGS, plain_errors
from lightning_fastload.cli.lightning import FastloadCLI, start
from lightning_fastload.core.checks import check_int, check_number
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.sources.storage.signed import unsigned
from lightning_fastload.tuning.detect import detect_data
from lightning_fastload.tuning.findings.result import check_output, write_config
from lightning_fastload.tuning.sweep import BUDGET_S, tune_in_place

_OUTPUT = Path("tuned.yaml")
_NAMED_OBJECT = re.compile(r"(?P<code>.+\.py|[\w.]+):(?P<name>\w+)")


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}",
        usage="%(prog)s (--config CONFIG | SCRIPT.py:NAME | PATH) [options]",
        description="Sweep a loader's settings, name its slowest steps and lines, and write the best settings as YAML.",
        epilog="With --config, the other arguments of `fastload fit` apply, and the model's training step is measured "
        "too. NAME, in a script or a module, is a DataLoader, a LightningDataModule, a pair of one and a "
        "LightningModule, or a function that returns any of these. With only a PATH of images, videos or a graph, "
        "--data.NAME=VALUE sets the DataModule's arguments.",
        allow_abbrev=False,
    )
    parser.add_argument("--budget", type=float, default=BUDGET_S, metavar="SECONDS", help="default: %(default)g")
    parser.add_argument("--backends", type=_names, metavar="A,B", help="default: all that can run here")
    parser.add_argument(
        "-j", "--workers", type=_counts, metavar="N,M", help="default: from 0 on, until more do not help"
    )
    parser.add_argument("-o", "--output", type=Path, help=f"for a config or a PATH (default: {_OUTPUT})")
    parser.add_argument("--report-dir", type=Path, metavar="DIR", help="for a record that `fastload report` shows")
    flags, rest = parser.parse_known_args(arguments)
    if not rest:
        parser.error("give --config CONFIG, SCRIPT.py:NAME, or the PATH of some data")
    check_number("--budget", flags.budget, 0, exclusive=True)
    sweep = partial(
        tune_in_place,
        budget_s=flags.budget,
        backends=flags.backends,
        num_workers=flags.workers,
        verbose=True,
        report_dir=flags.report_dir,
    )
    path = None if rest[0].startswith("-") else rest.pop(0)
    if path is not None and (named := _NAMED_OBJECT.fullmatch(path)) and not os.path.exists(path):
        if rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        if flags.output is not None:
            parser.error("--output writes a config, and a script has none. Its best settings are printed")
        return 0 if sweep(*_from_code(named["code"], named["name"]), None).trials else 1

    check_output(output := (flags.output or _OUTPUT).expanduser())
    if path is not None and path.lower().endswith((".yaml", ".yml")):
        rest, path = ["--config", path, *rest], None
    if path is not None and not any(each.partition("=")[0] in CONFIG_FLAGS for each in rest):
        config, data = _from_path(path, rest)
        result = sweep(data, None, None)
        write_config(output, config, result.best, result.machine)
        print(f"Wrote {output}. Train with: fastload fit --config {output} --model CLASS")
    else:
        cli = start(_Unrun, ["fit", *rest] if path is None else ["fit", *rest, f"--data.source={path}"])
        result = sweep(cli.datamodule, cli.model, cli.trainer)
        if not result.trials:
            return 1
        # A subclass may fix some settings in its own code, and `fit` would refuse those.
        taken = {name: value for name, value in result.best.items() if f"fit.data.init_args.{name}" in cli.config}
        write_config(output, cli.as_given, taken, result.machine)
        if others := [f"{name}={value!r}" for name, value in result.best.items() if name not in taken]:
            print(f"Set in the code of {type(cli.datamodule).__name__}, which does not take them: {', '.join(others)}.")
        print(f"Wrote {output}. Train with: fastload fit --config {output}")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _counts(text: str) -> list[int]:
    try:
        return [check_int("count", int(count), 0) for count in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0,2,4") from None


class _Unrun(FastloadCLI):
    """Builds what `fastload fit` would run."""

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {"fit": FastloadCLI.subcommands()["fit"]}

    def add_arguments_to_parser(self, parser: Any) -> None:
        super().add_arguments_to_parser(parser)
        self._fit_parser = parser

    def parse_arguments(self, parser: Any, args: Any) -> None:
        super().parse_arguments(parser, args)
        # Now, before a seed that was left open is filled in.
        self.as_given = _as_plain(self._fit_parser, self.config.fit)

    def fit(self, **_: Any) -> None:
        pass


def _from_code(code: str, name: str) -> tuple[Any, Any]:
    """The loader or DataModule, and the model if there is one."""
    script = Path(code).expanduser().absolute() if code.endswith(".py") else None
    if script is not None and not script.is_file():
        raise ConfigError(f"{code} does not exist.")
    # Under its own name, so that its `__main__` part does not run and workers can import it.
    sys.path.insert(0, str(script.parent if script else Path.cwd()))
    try:
        module = import_module(script.stem if script else code)
    except ModuleNotFoundError as error:
        raise ConfigError(f"Cannot import {code}: {error}.") from error
    if script is not None and Path(getattr(module, "__file__", None) or "").resolve() != script.resolve():
        raise ConfigError(f"{code} has the name of the module {script.stem}, which is in use. Rename the script.")
    if not hasattr(module, name):
        raise ConfigError(
            f"{code} has no {name!r} at its top level. What `if __name__ == '__main__'` makes is not seen."
        )
    value = getattr(module, name)
    if callable(value):
        try:
            inspect.signature(value).bind()
        except TypeError as error:
            raise ConfigError(f"{name} must be callable without arguments: {error}.") from error
        value = value()
    return value if isinstance(value, tuple) and len(value) == 2 else (value, None)


def _from_path(path: str, arguments: list[str]) -> tuple[dict[str, Any], Any]:
    class_path, init_args = detect_data(path)
    parser = ArgumentParser(prog="fastload tune PATH")
    parser.add_subclass_arguments(LightningDataModule, "data", fail_untyped=False)
    detected = parser.parse_object({"data": {"class_path": class_path, "init_args": init_args}})
    config = parser.parse_args(arguments, detected)
    print(f"Loading {unsigned(path)} with {class_path.rpartition('.')[2]}, without a model.")
    with plain_errors():
        return _as_plain(parser, config), parser.instantiate(config).data


def _as_plain(parser: ArgumentParser, config: Any) -> dict[str, Any]:
    """What differs from the defaults, as it stands in a YAML file."""
    # jsonargparse cannot find the defaults of these where their first argument has no type, so they stay whole.
    whole, rest = yaml.safe_load(parser.dump(config, skip_none=False)), config.clone()
    kept = {name: whole[name] for name in ("optimizer", "lr_scheduler") if rest.pop(name, None)}
    return yaml.safe_load(parser.dump(rest, skip_none=False, skip_default=True)) | kept
