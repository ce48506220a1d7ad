"""Small datasets whose files hold their own names, so that a test sees at once whether it got the right one."""

import io
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from lightning_fastload.sources.open import open_catalog

SUFFIXES = (".jpg", ".jpeg", ".png")
PROJECT = Path(__file__).parents[2]

no_warnings = pytest.mark.filterwarnings("error::lightning_fastload.core.errors.FastloadWarning")


def catalog_of(source, **options):
    return open_catalog(source, suffixes=SUFFIXES, **options)


def make_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


def samples(catalog, split="train"):
    """Each sample's content and target."""
    part = catalog.splits[split]
    contents = [os.fsdecode(data) for data in part.files.read_many(range(len(part)))]
    return list(zip(contents, part.targets.tolist(), strict=True))


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """`members` maps names to contents, or to a link's type and target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, ""
            content = content.encode() if isinstance(content, str) else content
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def shard_bytes(**labels):
    """A shard with one sample per keyword."""
    pairs = [((f"{key}.cls", str(label)), (f"{key}.jpg", key)) for key, label in labels.items()]
    return tar_bytes(dict(member for pair in pairs for member in pair))


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def parquet_bytes(contents, columns=None, features=None, **options):
    """As `datasets` lays it out, with a column "image"."""
    import json

    import pyarrow as pa
    import pyarrow.parquet

    images = [{"bytes": each.encode() if isinstance(each, str) else each, "path": None} for each in contents]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"image": pa.array(images, kind), **(columns or {})}, metadata=metadata)
    pyarrow.parquet.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def picture(grey, format="PNG"):
    Image.new("RGB", (8, 8), (grey,) * 3).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def fields_of(catalog, split="train"):
    return catalog.splits[split].fields_of(range(len(catalog.splits[split])))


def start_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=PROJECT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return output.strip()
