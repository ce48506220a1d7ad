"""The former name of `formats.manifest`."""

import sys

from lightning_fastload.sources.formats import manifest

sys.modules[__name__] = manifest
