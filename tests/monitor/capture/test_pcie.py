import pytest

from lightning_fastload.monitor.capture.pcie import slowest_link_gb_per_s


def test_the_bus_is_as_fast_as_its_slowest_link(tmp_path):
    folder = tmp_path
    for speed, lanes in (("16.0 GT/s PCIe", 16), ("Unknown", 0), ("8.0 GT/s PCIe", 0), ("32.0 GT/s PCIe", 16)):
        (folder := folder / "device").mkdir()
        (folder / "max_link_speed").write_text(f"{speed}\n")
        (folder / "current_link_width").write_text(f"{lanes}\n")
    (tmp_path / "gpu").symlink_to(folder)
    assert slowest_link_gb_per_s(tmp_path / "gpu") == pytest.approx(31.5, abs=0.05)
    assert slowest_link_gb_per_s(tmp_path / "missing") is None
