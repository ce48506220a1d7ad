"""Checks that a run is the experiment that its user means: by itself, across ranks, and against a checkpoint."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.runtime.lightning.ranks import check_ranks_agree, is_distributed, tell_ranks_of

_DRAW = "draw of the unfinished epoch"
# Left alone, torch seeds itself with 53 or 64 random bits.
_LARGEST_CHOSEN_SEED = 1 << 36


def describe_plan(split: str, plan: Plan) -> dict[str, Any]:
    batcher = plan.batcher
    description = {f"{split} global batch": getattr(batcher, "description", batcher.batch_size * plan.deal.world_size)}
    if plan.is_live:
        description[f"{split} sampler"] = plan.first_fingerprint
    return description


def check_steps(split: str, plan: Plan, epoch: int) -> None:
    """Refuse an epoch without batches, and mention what keeps an evaluation from being exact."""
    samples, batch_size, ranks = plan.samples(epoch), plan.batcher.batch_size, plan.deal.world_size
    if plan.steps(epoch) == 0:
        need = f"batch_size={batch_size} on {ranks} rank(s) needs {batch_size * ranks}"
        if hasattr(plan.batcher, "description"):
            need = f"they do not make a whole batch for each of {ranks} rank(s)"
        raise ConfigError(f"drop_last=True leaves no batch: the {split} split has {samples} samples, and {need}.")
    if plan.training or plan.rank > 0:
        return
    if fillers := plan.padding(epoch):
        _warn(
            f"The {samples} {split} samples cannot give each of {ranks} ranks a batch at every step, "
            f"so {fillers} filler batch(es) repeat a sample. They have weight 0 in self.log, but "
            "torchmetrics counts them unless the step checks `batch.filler`."
        )
    if plan.deal.drop_last and (dropped := samples % (batch_size * ranks)):
        _warn(f"The {split} DataLoader has drop_last=True, so its results leave out {dropped} of {samples} samples.")


def mention_torchs_seed() -> None:
    """For a DataModule without a seed of its own."""
    if "PL_GLOBAL_SEED" not in os.environ and 0 < torch.initial_seed() < _LARGEST_CHOSEN_SEED:
        _warn(
            f"torch.manual_seed({torch.initial_seed()}) does not decide the order and augmentation of the data: they "
            "come from seed 0, whatever torch's seed. Call lightning.seed_everything instead, or pass seed=."
        )


class PassChecks:
    """Compares each pass that a Trainer begins with what the Trainer, a checkpoint and the other ranks expect."""

    def __init__(self) -> None:
        self.counted: dict[str, int] = {}
        """The length that each split's loader had when it was made."""
        self._saved: tuple[int, str | None] | None = None

    def describe_draw(self, plan: Plan, epoch: int) -> dict[str, str | None]:
        return {_DRAW: plan.fingerprint(epoch)} if plan.is_live else {}

    def expect_draw(self, description: Mapping[str, Any], epoch: int) -> None:
        """It is compared when its pass begins, by when callbacks have restored what they do to the sampler."""
        self._saved = epoch, description.get(_DRAW)

    def check(self, split: str, plan: Plan, epoch: int, limit: float) -> None:
        if plan.is_live and is_distributed():
            _check_draws_agree(split, plan, epoch)
        counted = self.counted[split]
        if limit == counted and (steps := plan.steps(epoch)) != counted:
            effect = "more, so it cuts it short" if steps > counted else "fewer, so it may skip a validation"
            _warn(
                f"The Trainer counted {counted} {split} batches, and this pass has {effect}. Pass "
                "reload_dataloaders_every_n_epochs=1 to have them counted for each epoch."
            )
        if plan.training:
            saved, self._saved = self._saved, None
            if saved is not None and saved[0] == epoch and saved[1] != plan.fingerprint(epoch):
                mention_inexact_resume([f"what the sampler draws in epoch {epoch}"])


def _check_draws_agree(split: str, plan: Plan, epoch: int) -> None:
    try:
        drawn = plan.fingerprint(epoch)
    except Exception as error:
        tell_ranks_of(error)
        raise
    check_ranks_agree({f"epoch {epoch} of the {split} sampler": drawn})


def mention_inexact_resume(changed: list[str]) -> None:
    _warn(
        f"This run does not continue the checkpoint's exactly. Changed since: {'; '.join(changed)}. The rest "
        "of an unfinished epoch may repeat or miss samples."
    )


def _warn(message: str) -> None:
    warnings.warn(message, FastloadWarning, stacklevel=3)
