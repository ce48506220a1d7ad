"""`fastload fit`, `validate`, `test` and `predict`: LightningCLI, with the model sized from the data."""

import os
import warnings
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback

from lightning_fastload.cli.configs import plain_errors, with_readable_configs
from lightning_fastload.core.splits import split_named
from lightning_fastload.sources.storage.signed import unsigned

CliT = TypeVar("CliT", bound=LightningCLI)

_FROM_DATA_TO_MODEL = ("num_classes", "num_features", "num_nodes", "graph_types", "target_kind", "ignore_index")


class FastloadCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        # A link is passed over where the data lacks the attribute or the model lacks the argument.
        for name in _FROM_DATA_TO_MODEL:
            parser.link_arguments(f"data.{name}", f"model.init_args.{name}", apply_on="instantiate")

    def before_instantiate_classes(self) -> None:
        """The model is built before the checkpoint is restored, and new data may lack some classes, or all."""
        config = self.config[self.subcommand]
        path, options = config.get("ckpt_path"), config.data.get("init_args") or {}
        if self.subcommand != "fit" and path and os.path.isfile(path) and options.get("classes", ()) is None:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            states = (state for state in checkpoint.values() if isinstance(state, dict) and "target_kind" in state)
            options["classes"] = next((state["classes"] for state in states if state.get("classes")), None)
            if self.subcommand == "predict" and _is_plain_folder(options.get("source")) and "recipe" in options:
                options["source"] = {"predict": options["source"]}  # Its subfolders are not the checkpoint's classes.

    def after_instantiate_classes(self) -> None:
        """Lightning saves even a link that was passed over, and the model could then not be built from a checkpoint."""
        taken = self.config[self.subcommand].model.get("init_args") or {}
        for name in _FROM_DATA_TO_MODEL:
            if name not in taken:
                self.model.hparams.pop(name, None)


class _SaveUnsigned(SaveConfigCallback):
    """Logs are shared, so the config among them holds no URL's signature."""

    def __init__(self, parser: LightningArgumentParser, config: Any, **options: Any) -> None:
        config = config.clone()
        for key, value in list(config.items()):
            if key.startswith("data."):
                config[key] = unsigned(value)
        super().__init__(parser, config, **options)


def _is_plain_folder(source: object) -> bool:
    return isinstance(source, str) and os.path.isdir(source) and not any(map(split_named, os.listdir(source)))


def start(cli: type[CliT], arguments: list[str], **options: Any) -> CliT:
    with warnings.catch_warnings(), plain_errors():
        # It takes our own command line for a second one.
        warnings.filterwarnings("ignore", "LightningCLI's args parameter is intended")
        return cli(
            LightningModule,
            LightningDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            parser_kwargs={"prog": "fastload"},
            args=with_readable_configs(arguments),
            **options,
        )


def main(command: str, arguments: list[str]) -> int:
    start(
        FastloadCLI, [command, *arguments], save_config_callback=_SaveUnsigned, save_config_kwargs={"overwrite": True}
    )
    return 0
