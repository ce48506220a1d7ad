"""Indexing an annotation file of the size of COCO's train split, against loading it with pycocotools.

python benchmarks/dense_index.py [--folder KEPT]

Each run is a process of its own. Times and peak memory count from after the imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import describe_machine
from PIL import Image

PROGRAM = """
import resource, sys, time
from pycocotools.coco import COCO
from lightning_fastload import DetectionDataModule
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
path, memory, start = sys.argv[1], peak(), time.perf_counter()
{}
print(time.perf_counter() - start, peak() - memory)
"""
OURS = "DetectionDataModule(path, masks={}).make_task('train')"
RUNS = {
    "pycocotools": "COCO(path)",
    "boxes, first start": OURS.format(False),
    "boxes, second start": OURS.format(False),
    "with masks, first start": OURS.format(True),
    "with masks, second start": OURS.format(True),
}


def write_annotations(path, images, objects):
    """Polygons have 27 points on average, as COCO's do."""
    generator = np.random.default_rng(0)
    outlines = [
        json.dumps([generator.uniform(0, 480, 2 * points).round(2).tolist()])
        for points in generator.integers(4, 51, 4096)
    ]
    entries = [
        {"id": number, "file_name": f"{number:012d}.jpg", "width": 640, "height": 480} for number in range(images)
    ]
    categories = [{"id": number + 1, "name": f"class {number}"} for number in range(80)]
    columns = generator.integers(0, images, objects).tolist(), generator.uniform(1, 240, (objects, 4)).round(2).tolist()
    Image.new("RGB", (640, 480)).save(path.with_name(entries[0]["file_name"]))
    with open(path, "w") as file:
        file.write(f'{{"images": {json.dumps(entries)}, "categories": {json.dumps(categories)}, "annotations": [')
        file.writelines(
            f'{"," * bool(number)}{{"segmentation": {outlines[number % len(outlines)]}, "area": {box[2] * box[3]}, '
            f'"iscrowd": 0, "image_id": {image}, "bbox": {box}, "category_id": {number % 80 + 1}, "id": {number}}}'
            for number, (image, box) in enumerate(zip(*columns, strict=True))
        )
        file.write("]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="keeps the generated file")
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (path := Path(flags.folder or scratch, "instances.json")).exists():
            write_annotations(path, flags.images, flags.objects)
        print(f"{describe_machine()}; a file of {path.stat().st_size / 2**20:,.0f} MiB")
        for name, statement in RUNS.items():
            command, environment = (
                [sys.executable, "-c", PROGRAM.format(statement), path],
                {"FASTLOAD_CACHE_DIR": f"{scratch}/cache"},
            )
            output = subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout
            seconds, memory = map(float, output.splitlines()[-1].split())
            print(f"  {name:26}{seconds:6.2f} s{memory:8,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
