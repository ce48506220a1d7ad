"""Images: the recipe, the shared read stage and the backends."""
