"""The package's one logger."""

import logging

# Below Lightning's, so that our lines show wherever its own start-up lines do.
log = logging.getLogger("lightning.pytorch.fastload")
