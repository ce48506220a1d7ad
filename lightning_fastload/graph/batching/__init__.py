"""From a sampled neighbourhood to the batch that a step receives."""
