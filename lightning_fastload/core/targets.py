"""The kinds of target. Importing this module is cheap."""

from typing import Literal, get_args

TargetKind = Literal["class", "multilabel", "regression"]
TARGET_KINDS: tuple[TargetKind, ...] = get_args(TargetKind)

UNLABELLED = -1
