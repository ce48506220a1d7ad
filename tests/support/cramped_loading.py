"""Loads batches that are larger than /dev/shm, in a program that has chosen the spawn start method."""

import multiprocessing
import sys

if __name__ == "__main__":
    from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe

    for backend, size, method in (("cpu", 320, "spawn"), ("pytorch", 32, "spawn"), ("pytorch", 320, "fork")):
        multiprocessing.set_start_method(method, force=True)
        data = ImageDataModule(sys.argv[1], backend=backend, recipe=ImageRecipe(size), batch_size=11, num_workers=1)
        try:
            print(f"{backend} at {size}: {sum(len(batch.ids) for batch in data.train_dataloader())} samples")
        except FastloadError as error:
            print(error)
        data.teardown()
