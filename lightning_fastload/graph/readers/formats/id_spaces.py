"""Noticing that the two ends in a table of edges may be different kinds of thing, whose ids only look alike."""

import re
import warnings

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import FastloadWarning

# Words that say what an end does in an edge, and not what it is.
_ROLES = re.compile(
    "a|b|u|v|i|j|x|y|src|dst|dest|destination|source|target|from|to|start|end|head|tail|left|right|first|second|home|"
    "away|parent|child|sender|receiver|recipient|origin|friend|other|neighbou?r|winner|loser|node|vertex|id|index|idx"
)
_THINGS = re.compile("(user|customer|item|movie|product|book|song|track|artist|author|paper|business|drug|gene)s?")
_FEWEST_TELLING_EDGES = 20


def ask_about_id_spaces(path: str, names: list[str], src: np.ndarray, dst: np.ndarray, task: str) -> None:
    things = [_thing_in(name) for name in names]
    if all(things) and things[0][:4] != things[1][:4] and things[0] not in things[1] and things[1] not in things[0]:
        problem = "ids that occur in both are taken as one node, and negative links end in either kind"
    elif task == "link" and len(src) >= _FEWEST_TELLING_EDGES and not pd.Index(src).isin(pd.unique(dst)).any():
        things, problem = ["user", "item"], "no id occurs in both, and yet negative links end in either kind"
    else:
        return
    warnings.warn(
        f"Are {names[0]!r} and {names[1]!r} of {path} different kinds of node? Now {problem}. If they are, pass "
        f'node_types=("{things[0]}", "{things[1]}"). If not, pass node_types=("node", "node").',
        FastloadWarning,
        stacklevel=2,
    )


def _thing_in(name: str) -> str:
    """What a column such as userId or movie_id holds the ids of; empty if its name does not tell."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{3})id$", " id", spaced))
    thing = "_".join(word for word in words if not _ROLES.fullmatch(word))
    return thing if "id" in words or _THINGS.fullmatch(thing) else ""
