"""The former home of `as_utf8`."""

from lightning_fastload.tables.text import as_utf8 as as_utf8
