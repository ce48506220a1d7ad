"""The path that release 0.1 gave `ImageRecipe`, which configs and checkpoints may name."""

from lightning_fastload.vision.recipes.image_recipe import ImageRecipe

__all__ = ["ImageRecipe"]
