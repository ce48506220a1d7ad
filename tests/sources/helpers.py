"""Small datasets whose files hold their own names, so that a test sees at once whether it got the right one."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from lightning_fastload.sources.open import open_catalog

SUFFIXES = (".jpg", ".jpeg", ".png")
PROJECT = Path(__file__).parents[2]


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
            info.size = len(content.encode())
            archive.addfile(info, io.BytesIO(content.encode()))
    return buffer.getvalue()


def shard_bytes(**labels):
    """A shard with one sample per keyword."""
    pairs = [((f"{key}.cls", str(label)), (f"{key}.jpg", key)) for key, label in labels.items()]
    return tar_bytes(dict(member for pair in pairs for member in pair))


def start_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=PROJECT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return output.strip()
