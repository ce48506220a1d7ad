"""The steps on a whole batch in a few launches. The kernels' modules import nothing but Triton and NumPy."""
