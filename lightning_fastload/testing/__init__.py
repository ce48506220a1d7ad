"""The promises of this package as a pytest suite, for whoever adds a backend, a source format or a kind of data."""

try:
    import pytest
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{__name__} needs pytest. Run `pip install pytest`.", name="pytest") from error

# pytest explains a failed assertion only in the modules that it is told of before their import.
pytest.register_assert_rewrite(f"{__name__}.contract")

from lightning_fastload.testing.contract import LoaderContract, digest, live_children  # noqa: E402
from lightning_fastload.testing.trainers import Recorder, quiet_trainer  # noqa: E402

__all__ = ["LoaderContract", "Recorder", "digest", "live_children", "quiet_trainer"]
