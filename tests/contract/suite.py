from lightning_fastload.testing import digest, live_children

__all__ = ["digest", "live_children"]
