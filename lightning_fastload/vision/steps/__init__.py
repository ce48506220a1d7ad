"""The steps of a recipe: what each means and what it draws. `kernels` has how it is executed."""
