# Written by fastload tune for 2 core(s), with batches on cuda.
data:
  init_args:
    backend: cpu
    num_workers: 2
    prefetch_batches: null
    pin_workers: false
