"""Each seed still gives the ids, draws and pixels that it gave in the first release that had the run.

Never rewrite a stored sample: `python -m tests.release.test_batches`, run on a new release, adds one of its new runs.
"""

import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from lightning_fastload.graph.sampling.negatives import Negatives
from tests.release.runs import RUNS, record, write_sources

STORED = Path(__file__).parent / "stored"
SAMPLES = {key.partition(":")[0]: path for path in sorted(STORED.glob("*/batches.npz")) for key in np.load(path)}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("release"))


@pytest.mark.filterwarnings("ignore:.*filler batch")
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.dali] if "dali" in n else []) for n in SAMPLES])
def test_a_seed_gives_the_released_batches(name, sources, monkeypatch):
    if SAMPLES[name].parent.name == "0.1.0":
        # A negative of evaluation that is a true link is now drawn again. That moves no other, as tests/graph shows.
        monkeypatch.setattr(Negatives, "_are_true", lambda self, kind, links: np.zeros(len(links), bool))
    stored = np.load(SAMPLES[name])
    exact, levels = record(name, sources)
    np.testing.assert_allclose(exact, stored[f"{name}: exact"], rtol=0, atol=1e-6)
    # Another processor or another release of a decoder may round a few pixels the other way.
    errors = np.abs(levels - stored[f"{name}: levels"])
    assert np.count_nonzero(errors > 1) <= 0.002 * len(errors)


def write_sample():
    (target := STORED / version("lightning-fastload")).mkdir(parents=True, exist_ok=True)
    arrays = {}
    with tempfile.TemporaryDirectory() as folder:
        root = write_sources(Path(folder))
        for name in sorted(RUNS.keys() - SAMPLES.keys()):
            arrays[f"{name}: exact"], arrays[f"{name}: levels"] = record(name, root)
    with open(target / "batches.npz", "xb") as file:
        np.savez_compressed(file, **arrays)


if __name__ == "__main__":
    write_sample()
