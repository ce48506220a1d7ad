"""Users' own Datasets, as the registry and the commands know them."""

from lightning_fastload.core.kind import BackendEntry, Kind

KIND = Kind(
    datamodule="lightning_fastload.DatasetDataModule",
    backends={
        "cpu": BackendEntry("lightning_fastload.dataset.backends.cpu:CpuBackend"),
        "pytorch": BackendEntry("lightning_fastload.dataset.backends.pytorch:PytorchBackend"),
    },
)
