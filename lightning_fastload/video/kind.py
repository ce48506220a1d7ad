"""Videos, as the registry and the commands know them."""

from collections import Counter
from typing import Any

from lightning_fastload.core.kind import BackendEntry, CheckResult, Kind

_BACKENDS = "lightning_fastload.video.backends"


def _recognise(source: str) -> dict[str, Any] | None:
    from lightning_fastload.video.source import holds_videos

    return {} if holds_videos(source) else None


def _check(source: str, workers: int) -> CheckResult:
    from lightning_fastload.sources.videos import VIDEO_SUFFIXES
    from lightning_fastload.video.scan import VideoScanner
    from lightning_fastload.vision.check import scan_source

    result, findings = scan_source(source, VIDEO_SUFFIXES, VideoScanner, workers, files_per_job=2)
    codecs = Counter(codec for each in findings for codec in each.codecs)
    table = [["codec", "files"], *([codec, f"{count:,}"] for codec, count in codecs.most_common())]
    return result._replace(tables=[*result.tables, table]) if codecs else result


KIND = Kind(
    datamodule="lightning_fastload.VideoDataModule",
    backends={
        "cpu": BackendEntry(f"{_BACKENDS}.cpu:CpuBackend", ["pyav"]),
        "dali-cpu": BackendEntry(
            f"{_BACKENDS}.dali:DaliCpuBackend",
            ["pyav", "dali"],
            note="For VP8, VP9 and MJPEG only, which is all that DALI decodes on the CPU.",
        ),
        "dali-gpu": BackendEntry(f"{_BACKENDS}.dali:DaliGpuBackend", ["gpu", "dali", "dali-gpu", "pyav", "nvdec"]),
    },
    recognise=_recognise,
    check=_check,
)
