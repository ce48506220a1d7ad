import csv
import gc
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fsspec
import psutil
import pytest
import torch

from lightning_fastload import FastloadError, FastloadWarning, ImageRecipe, PredictionWriter, VideoDataModule
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.open import open_catalog
from lightning_fastload.video import index
from lightning_fastload.video.decoding import probe
from lightning_fastload.video.source import holds_videos
from tests.support.images import joined
from tests.support.trainers import Recorder, quiet_trainer
from tests.video.loading import every_backend, load_all, videos
from tests.video.samples import numbers_in, write_video, write_videos


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return write_videos(tmp_path_factory.mktemp("films"), 6)


@pytest.fixture(scope="module")
def twenty_frames(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("one") / "a.webm", "vp9", 20).parent


@pytest.fixture
def probed(monkeypatch):
    """The names of the files that are probed in this process."""
    names, real = [], probe.probe
    monkeypatch.setattr(probe, "probe", lambda track, job: names.append(track.path.split("/")[-1]) or real(track, job))
    return names


def test_training_draws_every_possible_clip_and_no_other(twenty_frames):
    clips = joined(load_all(twenty_frames, "train", epochs=50, frames=4, stride=5), "frame_indices").tolist()
    assert {tuple(clip) for clip in clips} == {(start, start + 5, start + 10, start + 15) for start in range(5)}


@pytest.mark.parametrize(("count", "starts"), [(1, [6]), (2, [0, 13]), (4, [0, 4, 9, 13])])
def test_evaluation_spaces_its_clips_evenly(twenty_frames, count, starts):
    batches = load_all(twenty_frames, eval_clips=count, batch_size=3)
    assert joined(batches, "frame_indices").tolist() == [list(range(start, start + 7, 2)) for start in starts]
    assert joined(batches, "ids").tolist() == [0] * count


@every_backend
@pytest.mark.parametrize("split", ["train", "val"])
def test_a_short_video_repeats_its_last_frame(twenty_frames, backend, split):
    (batch,) = load_all(twenty_frames, split, backend=backend, frames=6, stride=6)
    assert numbers_in(batch.clips) == batch.frame_indices.tolist() == [[0, 6, 12, 18, 19, 19]]


def test_a_new_loader_follows_changed_options(twenty_frames):
    data = videos({"val": twenty_frames})
    assert joined(data.val_dataloader(), "frame_indices").tolist() == [[6, 8, 10, 12]]
    data.frames, data.eval_clips = 2, 2
    assert joined(data.val_dataloader(), "frame_indices").tolist() == [[0, 2], [17, 19]]


def test_videos_are_probed_once_and_again_only_when_they_change(tmp_path, probed, monkeypatch):
    folder = write_videos(tmp_path / "videos", 4)
    load_all(folder)
    load_all(folder, "train", frames=2)
    assert probed == ["000.webm", "003.webm", "001.webm", "002.webm"]
    write_video(folder / "cat" / "000.webm", "vp9", 41)
    write_video(folder / "dog" / "new.webm", "vp9", 3)
    assert load_all(folder)[0].frame_indices[0].tolist() == [17, 19, 21, 23]
    assert probed[4:] == ["000.webm", "new.webm"]
    monkeypatch.setattr(index, "FORMAT_VERSION", 0)
    load_all(folder)
    assert len(probed) == 11


def test_of_a_nodes_ranks_one_probes_for_all_with_all_their_workers(twenty_frames, tmp_path, monkeypatch):
    for number in range(17):
        (tmp_path / f"{number}.webm").symlink_to(twenty_frames / "a.webm")
    files, pools, real = open_catalog(tmp_path, suffixes=[".webm"]).splits["train"].files, [], index.produce_all
    monkeypatch.setattr(index, "produce_all", lambda *job: pools.append(job[-1].workers) or real(*job))
    with ThreadPoolExecutor(2) as ranks:
        results = ranks.map(index.probe_split, [files] * 2, [replace(Settings.for_host(1), local_ranks=2)] * 2)
    assert ([len(result.readable) for result in results], pools) == ([17, 17], [2])


def test_workers_probe_and_decode_without_importing_torch(tmp_path, probed):
    data = videos(write_videos(tmp_path, 3), num_workers=1)
    loader = data.train_dataloader()
    assert len(joined(loader, "ids")) == 3
    (worker,) = loader.telemetry.worker_pids()
    libraries = " ".join(mapping.path for mapping in psutil.Process(worker).memory_maps())
    data.teardown()
    assert (probed, "libavcodec" in libraries, "libtorch" in libraries) == ([], True, False)


def test_a_manifest_tar_shards_and_object_storage_give_the_same_clips(films, tmp_path):
    paths = sorted(path.relative_to(films) for path in films.rglob("*.webm"))
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(f"{films / path},{path.parent}\n" for path in paths))
    remote = f"memory://{tmp_path.name}"
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for path in paths:
            (tmp_path / "label").write_text(str(path.parent))
            shard.add(tmp_path / "label", path.with_suffix(".cls"))
            shard.add(films / path, path)
            fsspec.filesystem("memory").pipe(f"{remote}/{path}", (films / path).read_bytes())
    (expected,) = load_all(films, "train")
    for source in (tmp_path / "list.csv", tmp_path / "shard.tar", remote):
        assert holds_videos(source)
        (batch,) = load_all(source, "train")
        assert torch.equal(batch.clips, expected.clips)
        assert torch.equal(batch.targets, expected.targets)


def test_images_and_missing_paths_are_no_videos(films, photos, tmp_path):
    (tmp_path / "list.csv").write_text(f"path,label\n{next(photos.rglob('*.jpg'))},cat\n")
    assert [holds_videos(path) for path in (films, photos, tmp_path / "list.csv", tmp_path / "none")] == [True] + [
        False
    ] * 3


def test_predictions_average_the_clips_of_each_video(films, tmp_path):
    class FirstClipDissents(Recorder):
        def predict_step(self, batch, batch_idx):
            first = batch.frame_indices[:, :1] == 0
            return torch.where(first, torch.tensor([0.8, 0.1, 0.1]), torch.tensor([0.1, 0.7, 0.2])).log()

    data = videos(films, eval_clips=3, batch_size=4, frames=2, stride=1)
    quiet_trainer(callbacks=[PredictionWriter(tmp_path / "out.csv")]).predict(FirstClipDissents(len), datamodule=data)
    _, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert [row[:2] for row in rows] == [[path, "dog"] for path in sorted(map(str, films.rglob("*.webm")))]
    assert [float(row[2]) for row in rows] == pytest.approx([0.5] * 6)


def test_resuming_with_other_clips_warns(films, tmp_path):
    (trainer := quiet_trainer(max_epochs=1)).fit(Recorder(len), datamodule=videos(films))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    for other in ({"stride": 3}, {"fps": 2}, {"sampling": "segments"}):
        with pytest.warns(FastloadWarning, match=r"stride \(2, now"):
            quiet_trainer(max_epochs=1).fit(
                Recorder(len), datamodule=videos(films, **other), ckpt_path=tmp_path / "a.ckpt"
            )


@pytest.mark.parametrize(
    "option",
    [
        *({"frames": 0}, {"stride": 1.5}, {"eval_clips": -1}, {"backend": "pytorch"}),
        *({"sampling": "dense"}, {"fps": 0}, {"eval_crops": 2}, {"fps": 5, "sampling": "segments"}),
    ],
)
def test_a_bad_option_is_named(films, option):
    with pytest.raises(FastloadError, match=next(iter(option))):
        VideoDataModule(films, **option)


def test_without_pyav_the_error_says_what_to_install(tmp_path, monkeypatch, films):
    for name in [name for name in sys.modules if name.startswith("lightning_fastload.video.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(FastloadError, match='pip install "av'):
        VideoDataModule(films).setup("fit")


@every_backend
def test_memory_and_descriptors_are_flat_over_many_epochs(films, backend):
    data, process, samples = videos(films, backend, recipe=ImageRecipe(32)), psutil.Process(), []
    loader = data.train_dataloader()
    gc.collect()
    gc.disable()  # Frames must not wait for the collector, which does not know their size.
    try:
        for _ in range(50):
            assert len(joined(loader, "ids")) == 6
            samples.append((process.memory_info().rss, process.num_fds()))
    finally:
        gc.enable()
        data.teardown()
    # The 240 clips in between are 66 MB as RGB.
    assert samples[-1][0] - samples[9][0] < 15e6
    assert samples[-1][1] <= samples[9][1]
