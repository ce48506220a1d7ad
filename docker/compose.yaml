# From the project's root: DATA=/path/to/data docker compose -f docker/compose.yaml run --rm fastload [COMMAND]
name: lightning-fastload

services:
  fastload:
    image: lightning-fastload
    build:
      context: ..
      dockerfile: docker/Dockerfile
      # Taken from the environment where they are set.
      args: [BASE_IMAGE, TORCH_INDEX, EXTRAS]
    user: ${RUN_AS:-1000:1000}
    init: true
    # For NCCL and the `pytorch` backends. Docker's default is 64 MB.
    shm_size: 8gb
    ulimits:
      memlock: -1
      nofile: 65536
    # Time to save a checkpoint after SIGTERM.
    stop_grace_period: 2m
    volumes:
      - ${DATA:-..}:/data:ro
      - ${WORKSPACE:-..}:/workspace
      - cache:/cache
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility, video]

volumes:
  cache:
