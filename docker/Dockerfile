# From the project's root: docker build -f docker/Dockerfile -t lightning-fastload .
# The three arguments must agree on CUDA's major version; docs/gpu.md has the values for CUDA 12.

# The runtime flavour, because DALI loads NPP and cuFFT from the toolkit.
ARG BASE_IMAGE=nvidia/cuda:13.0.2-runtime-ubuntu24.04
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv

# `video` makes the container runtime mount the driver's video decoder.
ENV PATH=/opt/venv/bin:${PATH} \
    PIP_NO_CACHE_DIR=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

# torch has a layer of its own, which outlasts changes to the source.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cu130
RUN pip install --index-url "${TORCH_INDEX}" torch torchvision

ARG EXTRAS=dali-cuda130,s3,video
COPY pyproject.toml README.md LICENSE /opt/lightning-fastload/
COPY lightning_fastload /opt/lightning-fastload/lightning_fastload
RUN pip install --prefer-binary "/opt/lightning-fastload[${EXTRAS}]" \
    && fastload --help

# Any user id works: each can write to these folders, and torch asks for a user's name.
RUN mkdir -m 1777 /cache /workspace
ENV HOME=/cache \
    USER=fastload \
    FASTLOAD_CACHE_DIR=/cache/fastload \
    NUMBA_CACHE_DIR=/cache/numba
USER 1000:1000
WORKDIR /workspace

CMD ["fastload", "doctor"]
