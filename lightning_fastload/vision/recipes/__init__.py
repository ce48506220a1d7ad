"""Reading a recipe, in timm's options or torchvision's objects, into steps."""
