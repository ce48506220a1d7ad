"""A remote video, or one within an archive, is read only where a clip needs it."""

import tarfile
import zipfile

import pytest

from lightning_fastload import FastloadError
from lightning_fastload.core.errors import BadFileError
from lightning_fastload.sources.containers import ranges
from lightning_fastload.sources.storage.local import LocalStorage
from tests.sources.web_server import _Handler
from tests.video.loading import every_backend, load_all, videos
from tests.video.samples import numbers_in, write_video

CENTRAL = [[96, 98, 100, 102]]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    video = write_video(folder / "a.mp4", "vp9", 200)
    with tarfile.open(folder / "a.tar", "w") as shard:
        shard.add(video, "a.mp4")
    for name, method in (("a.zip", zipfile.ZIP_STORED), ("deflated.zip", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(folder / name, "w", method) as archive:
            archive.write(video, "a.mp4")
    (folder / "a.csv").write_text("path\na.mp4\n")
    return folder


@pytest.fixture(autouse=True)
def small_pages_and_no_cache(monkeypatch):
    monkeypatch.setattr(ranges, "PAGE_BYTES", 2048)
    monkeypatch.setenv("FASTLOAD_REMOTE_CACHE_GB", "0")


@pytest.fixture
def site(web, stored):
    web.put({path.name: path.read_bytes() for path in stored.iterdir()})
    return web


@every_backend
@pytest.mark.parametrize("name", ["a.csv", "a.tar", "a.zip"])
def test_a_clip_of_a_remote_video_costs_a_part_of_its_bytes(site, backend, name):
    loader = (data := videos({"val": f"{site.url}/{name}"}, backend)).val_dataloader()
    site.sent = 0
    assert [numbers_in(batch.clips) for batch in loader] == [CENTRAL]
    assert 0 < site.sent < len(site.objects["a.mp4"]) / 2
    data.teardown()


@pytest.mark.parametrize(("name", "share"), [("a.tar", 0.5), ("a.zip", 0.5), ("deflated.zip", 1.1)])
def test_so_does_one_of_a_local_member(stored, monkeypatch, name, share):
    loader = (data := videos({"val": stored / name})).val_dataloader()
    sizes, real = [], LocalStorage.read_with_status
    monkeypatch.setattr(LocalStorage, "read_with_status", lambda *given: sizes.append(given[-1]) or real(*given))
    assert [numbers_in(batch.clips) for batch in loader] == [CENTRAL]
    assert 0 < sum(sizes) < share * (stored / "a.mp4").stat().st_size
    data.teardown()


def test_a_published_list_on_a_web_server_names_its_videos_paths(site):
    site.put({"testlist01.txt": "Run/a.mp4\r\n", "Run/a.mp4": site.objects["a.mp4"]})
    assert numbers_in(load_all(f"{site.url}/testlist01.txt")[0].clips) == CENTRAL


def test_a_second_pass_comes_from_the_cache(site, monkeypatch):
    monkeypatch.delenv("FASTLOAD_REMOTE_CACHE_GB")
    loader = (data := videos({"val": f"{site.url}/a.csv"})).val_dataloader()
    list(loader)
    site.sent = 0
    assert ([numbers_in(batch.clips) for batch in loader], site.sent) == ([CENTRAL], 0)
    data.teardown()


def test_a_server_without_ranges_gives_the_whole_video(site, monkeypatch):
    real = _Handler.send_object
    monkeypatch.setattr(
        _Handler, "send_object", lambda self, name: self.headers.__delitem__("Range") or real(self, name)
    )
    assert numbers_in(load_all(f"{site.url}/a.csv")[0].clips) == CENTRAL


@pytest.mark.parametrize("healthy", [1, 3])
def test_a_failing_server_is_not_taken_for_a_bad_video(site, healthy):
    loader = (data := videos({"val": f"{site.url}/a.csv"}, on_error="skip")).val_dataloader()
    replies = iter([None] * healthy)
    site.fault = lambda method, target: next(replies, 503) if method == "GET" else None
    with pytest.raises(FastloadError, match=r"storage failed .*a\.mp4") as caught:
        list(loader)
    assert not isinstance(caught.value, BadFileError)
    data.teardown()


@pytest.mark.parametrize("name", ["a.csv", "a.tar"])
def test_a_remote_video_that_is_replaced_stops_the_run(site, name):
    loader = (data := videos({"val": f"{site.url}/{name}"}, on_error="skip")).val_dataloader()
    site.put({each: site.objects[each][:-1] + b"x" for each in ("a.mp4", "a.tar")})
    with pytest.raises(FastloadError, match=r"a\.(mp4|tar) has changed"):
        list(loader)
    data.teardown()
