"""Probes of the libraries behind the backends. They run in child processes.

Each does a small job on the GPU with the index `gpu`, or on the CPU if that is None.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.doctor.probes.isolation import Facts
from lightning_fastload.image.decoding.dali import decode_window


def locate(module: str) -> Facts:
    """Whether a package is there, and the version that its source states: importing it may never return."""
    try:
        spec = find_spec(module)
    except ModuleNotFoundError:
        spec = None
    if spec is None or spec.origin is None:  # Uninstalling often leaves an empty folder.
        return {"installed": False}
    for path in (Path(spec.origin), Path(spec.origin).with_name("version.py")):
        with suppress(OSError):
            if match := re.search(r"""^__version__ = ['"]([^'"]+)""", path.read_text(errors="replace"), re.MULTILINE):
                return {"installed": True, "version": match[1]}
    with suppress(metadata.PackageNotFoundError):
        return {"installed": True, "version": metadata.version(module)}
    return {"installed": True}


def torchvision(gpu: int | None) -> Iterator[Facts]:
    yield (found := locate("torchvision"))
    if found["installed"]:
        import torch
        import torchvision  # noqa: F401

        if gpu is not None:
            from lightning_fastload.image.decoding.on_device import open_decoder

            open_decoder(torch.device(_device(gpu)), threads=1)


def dali(gpu: int | None) -> Iterator[Facts]:
    yield (found := locate("nvidia.dali"))
    if not found["installed"]:
        return
    named = ((each.metadata.get_all("Name", [""])[0], each) for each in metadata.distributions())
    pattern = re.compile(r"(.*[-_])?dali(?![-_]tf)([-_].*)?", re.IGNORECASE)
    yield {"packages": {name: each.version for name, each in named if pattern.fullmatch(name)}}
    if gpu is not None:
        import torch  # noqa: F401  # As in training, where torch's CUDA libraries are loaded first.
    import numpy as np
    import nvidia.dali as library

    # The digits of the CUDA version, run together: 12986 for 12.9.86.
    cuda = str(getattr(library, "__cuda_version__", ""))[:2]
    yield {"version": library.__version__, "cuda_major": int(cuda) if cuda.isdigit() else None}
    pipeline = library.Pipeline(batch_size=1, num_threads=1, device_id=gpu)
    with pipeline:
        files = library.fn.external_source(lambda: [np.frombuffer(_jpeg(), np.uint8)])
        images = decode_window(library, files, {"start": [8, 8], "end": [40, 40], "axis_names": "HW"}, gpu is not None)
        pipeline.set_outputs(library.fn.resize(images, size=[8, 8]))
    pipeline.build()
    pipeline.run()


def dgl(gpu: int | None) -> Iterator[Facts]:
    yield (found := locate("dgl"))
    if not found["installed"]:
        return
    from lightning_fastload.graph.dgl_import import import_dgl

    try:
        library = import_dgl()
    except BackendUnavailableError as error:
        raise error.__cause__ or error from None
    yield {
        "version": library.__version__,
        "has_cuda": "device_api.cuda" in library.list_global_func_names(),
        "tensor_adapter": library._ffi.base.is_tensor_adaptor_enabled(),
    }
    graph = library.graph(([0, 1, 2], [1, 2, 0])).to(_device(gpu))
    library.to_block(graph.sample_neighbors(graph.nodes(), 1), graph.nodes()).edges()[0].cpu()


def pyav() -> Iterator[Facts]:
    yield (found := locate("av"))
    if found["installed"]:
        import_module("lightning_fastload.video.decoding.pyav")


def _device(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


def _jpeg() -> bytes:
    from PIL import Image

    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), "teal").save(buffer, "JPEG")
    return buffer.getvalue()
