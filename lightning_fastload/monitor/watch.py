"""The path under which release 0.1.0 defined `LoaderMonitor`."""

from lightning_fastload.monitor.loader_monitor import LoaderMonitor

__all__ = ["LoaderMonitor"]
