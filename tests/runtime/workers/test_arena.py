import numpy as np

from lightning_fastload.runtime.workers.memory.arena import Arena

HUGE_PAGE = 2 << 20


def test_a_region_on_huge_pages_keeps_its_bytes_and_a_private_view_changes_none():
    arena, data = Arena(), np.random.default_rng(0).integers(0, 256, 2 * HUGE_PAGE + 5, np.uint8)
    before, offset = arena.reserve(3), arena.reserve(len(data))
    arena.write(before, b"abc")
    arena.use_huge_pages(offset, len(data))
    arena.write(offset, data.data)
    view = arena.map(offset, len(data), private=True).bytes()
    assert view.ctypes.data % HUGE_PAGE == offset % HUGE_PAGE == 0
    np.testing.assert_array_equal(view, data)
    view[:] = 0
    assert (arena.read(before, 3), arena.read(offset, len(data))) == (b"abc", data.tobytes())
    arena.close()
