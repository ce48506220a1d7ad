"""One column gives a manifest and a graph the same targets, except where an argument says otherwise."""

import numpy as np
import pandas as pd
import pytest

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.tables.class_names import TargetRules
from lightning_fastload.tables.parse import from_frame
from lightning_fastload.tables.targets import parse_targets

MANIFEST = TargetRules()
GRAPH = TargetRules(partly_labelled=True, settles_doubts=True)


def parsed(cells, rules):
    """The kind of target, or "index" for classes that are their own numbers, and each row's target."""
    table = from_frame(pd.DataFrame({"id": range(len(cells)), "label": cells}), "t")
    labels = parse_targets([table["label"]], rules)
    if labels.kind != "class":
        return labels.kind, np.where(np.isnan(labels.values), None, labels.values).tolist()
    return "index" if labels.are_numbered else "class", [[*labels.names, None][value] for value in labels.values]


@pytest.mark.parametrize("rules", [MANIFEST, GRAPH], ids=["manifest", "graph"])
@pytest.mark.parametrize(
    ("cells", "kind", "targets"),
    [
        (["3", "0", "", "3"], "index", ["3", "0", None, "3"]),
        (["007", "008", "10"], "class", ["007", "008", "10"]),
        (["cat", "NA", ""], "class", ["cat", "NA", None]),
        (["Zo\u00eb", "Zoe\u0308"], "class", ["Zo\u00eb", "Zo\u00eb"]),
        (["0.5", "007", "", "0.5"], "regression", [[0.5], [7], [None], [0.5]]),
        (["1,5", "1.234,5"], "regression", [[1.5], [1234.5]]),
        (["[0, 1]", "[1 1]", "[0, 1]"], "multilabel", [[0, 1], [1, 1], [0, 1]]),
        ([[0.5, 2], [3, 4]], "regression", [[0.5, 2], [3, 4]]),
    ],
)
def test_what_both_read_alike(cells, kind, targets, rules):
    assert parsed(cells, rules) == (kind, targets)


@pytest.mark.parametrize("rules", [MANIFEST, GRAPH], ids=["manifest", "graph"])
def test_what_both_refuse_or_mention(rules):
    with pytest.raises(DataError, match="row 3, column 'label': '1,234' could have a decimal mark"):
        parsed(["7", "7", "1,234"], rules)
    with pytest.raises(DataError, match="row 4, column 'label': '#REF!' stands among numbers"):
        parsed(["1", "1", "2", "#REF!"], rules)


@pytest.mark.parametrize(
    ("cells", "refusal", "kind", "targets"),
    [
        (["1", "2", "NA"], "'NA' stands among numbers", "index", ["1", "2", None]),
        (["0.5", "nan"], "'nan' stands among numbers", "regression", [[0.5], [None]]),
        (["1.0", "2.0", "-1.0"], "could be a class or a quantity", "index", ["1", "2", None]),
        (["[120, 3]", "[7, 8]"], "could be 2 classes or 2 quantities", "regression", [[120, 3], [7, 8]]),
        (["a;b", "a"], "looks like several labels", "class", ["a;b", "a"]),
    ],
)
def test_what_only_a_graph_takes(cells, refusal, kind, targets):
    assert parsed(cells, GRAPH) == (kind, targets)
    with pytest.raises(DataError, match=refusal):
        parsed(cells, MANIFEST)


def test_a_word_that_turns_a_graphs_quantities_into_classes_is_mentioned():
    with pytest.warns(FastloadWarning, match="row 4, column 'label': 'oops' is no integer"):
        assert parsed(["1e-3", ".5", "2e-3", "oops"], GRAPH)[0] == "class"


def test_one_number_in_a_list_is_a_class_even_where_commas_separate():
    rules = TargetRules(partly_labelled=True, settles_doubts=True, commas_separate=True)
    assert parsed([[3], [1]], rules) == ("index", ["3", "1"])
    assert parsed(["1,5", "2,5"], rules) == ("regression", [[1, 5], [2, 5]])
