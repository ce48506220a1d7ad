"""The base DataModule, and all else that ties a loader to a Trainer."""
