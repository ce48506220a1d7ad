"""The benchmark set: any folder's larger JPEGs, repeated and unmodified."""

from pathlib import Path


def add_arguments(parser):
    parser.add_argument("folder", type=Path, help="searched recursively for JPEGs")
    parser.add_argument("--min-bytes", type=int, default=90_000, help="smaller files are left out")


def link_benchmark_set(flags, scratch, count):
    """A class folder of `count` links that repeat the JPEGs which are large enough."""
    jpegs = (path for path in sorted(flags.folder.resolve().rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg"))
    files = [path for path in jpegs if path.stat().st_size > flags.min_bytes]
    if not files:
        raise SystemExit(f"{flags.folder} has no JPEG over {flags.min_bytes} bytes. Lower --min-bytes.")
    (photos := Path(scratch, "images", "photos")).mkdir(parents=True)
    for number in range(count):
        (photos / f"{number:06d}.jpg").symlink_to(files[number % len(files)])
    print(f"{len(files)} JPEGs of {sum(path.stat().st_size for path in files) / len(files) / 1000:.0f} kB on average")
    return photos.parent
