"""The former home of `table_suffix`."""

from lightning_fastload.tables.text import table_suffix as table_suffix
