"""The description of a machine. Its fields are the keys of `fastload doctor --json`."""

from dataclasses import dataclass, field

from lightning_fastload.core.kind import Need


@dataclass(frozen=True)
class Host:
    system: str
    """The distribution's id, such as "ubuntu"; else "linux", "darwin" or "windows"."""
    architecture: str
    python: str
    cores: int
    usable_cores: int
    numa_nodes: dict[int, int]
    """How many of this process's CPUs each node has."""
    memory_bytes: int
    shm_bytes: int | None = None
    shm_free_bytes: int | None = None
    open_files: int | None = None
    open_files_hard: int | None = None
    container: str | None = None
    slurm_job: bool = False
    nvidia_pci_devices: int = 0
    visible_devices: str | None = None
    """CUDA_VISIBLE_DEVICES."""


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    memory_bytes: int
    numa_node: int | None = None
    peers: list[int] | None = None
    """The GPUs whose memory this one can reach directly."""
    pinned_gb_per_s: float | None = None
    pageable_gb_per_s: float | None = None
    error: str | None = None
    """Why torch could not compute on it."""


@dataclass(frozen=True)
class Driver:
    version: str | None = None
    """Of the kernel module, which a container shares with its host."""
    cuda: str | None = None
    """The newest CUDA that libcuda supports. None without that library."""
    status: int | None = None
    """What cuInit returned."""
    video_decoder: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Toolkit:
    version: str | None = None
    path: str | None = None


@dataclass(frozen=True)
class Library:
    installed: bool = False
    version: str | None = None
    error: str | None = None
    """Why it does not work, even on the CPU."""
    gpu_error: str | None = None
    """Why a small job on a working GPU failed."""


@dataclass(frozen=True)
class Torch(Library):
    cuda: str | None = None
    hip: str | None = None
    architectures: list[str] = field(default_factory=list)
    cudnn: str | None = None
    cudnn_error: str | None = None
    nccl: str | None = None
    gpu_count: int = 0


@dataclass(frozen=True)
class Dali(Library):
    cuda_major: int | None = None
    packages: dict[str, str] = field(default_factory=dict)
    """The version of each distribution that provides it."""


@dataclass(frozen=True)
class Dgl(Library):
    has_cuda: bool = False
    tensor_adapter: bool = False


@dataclass(frozen=True)
class BackendModule:
    """What one backend declares, and what came of importing its class."""

    kind: str
    name: str
    needs: list[Need] = field(default_factory=list)
    note: str | None = None
    makes_dgl_batches: bool = False
    needs_gpu: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Machine:
    host: Host
    driver: Driver = field(default_factory=Driver)
    toolkit: Toolkit = field(default_factory=Toolkit)
    gpus: list[Gpu] = field(default_factory=list)
    torch: Torch = field(default_factory=Torch)
    torchvision: Library = field(default_factory=Library)
    dali: Dali = field(default_factory=Dali)
    dgl: Dgl = field(default_factory=Dgl)
    pyav: Library = field(default_factory=Library)
    modules: list[BackendModule] = field(default_factory=list)

    @property
    def working_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if gpu.error is None] if self.torch.gpu_count else []
