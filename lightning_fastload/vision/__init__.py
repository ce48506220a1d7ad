"""What images and clips share: recipes as steps, their draws, their kernels and the finisher."""
