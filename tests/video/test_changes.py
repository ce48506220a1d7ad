"""Videos that are replaced during a run, or lie past a limit."""

import pytest

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.video.decoding import track
from tests.video.loading import load_all, videos
from tests.video.samples import write_video


def test_a_video_that_is_encoded_anew_stops_the_run_and_is_probed_for_the_next(tmp_path):
    write_video(tmp_path / "a.webm", "vp9", 8)
    (tmp_path / "a.txt").write_text("caption")
    data = videos({"val": tmp_path}, on_error="skip", fields=["txt"], eval_clips=2)
    loader = data.val_dataloader()
    (tmp_path / "a.webm").chmod(0o600)
    assert [batch.fields for batch in loader] == [{"txt": ["caption"] * 2}]
    write_video(tmp_path / "a.webm", "vp9", 12)
    with pytest.raises(DataError, match=r"a\.webm has changed") as caught:
        list(loader)
    assert not isinstance(caught.value, BadFileError)
    data.teardown()
    assert [batch.frame_indices.max() for batch in data.val_dataloader()] == [11]
    data.teardown()


@pytest.mark.parametrize(("name", "encoder"), [("a.mp4", "h264"), ("a.webm", "vp9")])
@pytest.mark.parametrize("limit", ["LARGEST_VIDEO_BYTES", "MOST_PACKETS", "MOST_FRAME_PIXELS"])
def test_limits(tmp_path, monkeypatch, name, encoder, limit):
    write_video(tmp_path / name, encoder, 6)
    monkeypatch.setattr(track, limit, 5)
    with pytest.raises(DataError, match=f"{name}: .*limit.* 5"):
        load_all(tmp_path)
