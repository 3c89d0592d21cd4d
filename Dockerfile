# Targets: cpu (the default) and cuda. docs/how-to/deploy-on-kubernetes.md describes both.
FROM python:3.11.17-slim-bookworm@sha256:0a310eeecf4e1f5a0743f9a6520c90c88d089c903ca5fd283f501e3a805f5f89 AS base

FROM base AS tools
WORKDIR /src
COPY docker/tools.txt ./
RUN python -m venv /opt/tools \
    && /opt/tools/bin/pip install --no-cache-dir --no-deps --requirement tools.txt \
    && python -m venv --without-pip /opt/grail
# On a read-only root, Python would otherwise compile every module again at each start.
ARG UV_COMPILE_BYTECODE=1
ENV PATH=/opt/tools/bin:$PATH VIRTUAL_ENV=/opt/grail UV_NO_CACHE=1
# Only some builders hand an ARG on to later stages.
ENV UV_COMPILE_BYTECODE=$UV_COMPILE_BYTECODE

FROM tools AS libraries
COPY docker/libraries.txt docker/torch.txt ./
RUN uv pip install --no-deps --only-binary :all: --requirement libraries.txt

FROM libraries AS cpu-libraries
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN uv pip install --no-deps --only-binary :all: --default-index "$TORCH_INDEX" --requirement torch.txt

# PyPI's PyTorch is the CUDA build, and CUDA itself comes as wheels. The node supplies the driver.
FROM libraries AS cuda-libraries
COPY docker/cuda.txt ./
RUN uv pip install --no-deps --only-binary :all: --requirement torch.txt --requirement cuda.txt

# GRAIL has a layer of its own, so that a change to the code does not move gigabytes.
FROM tools AS package
COPY LICENSE README.md pyproject.toml ./
COPY shared/grail shared/grail
COPY services/grail_services services/grail_services
RUN hatchling build --target wheel && uv pip install --no-deps dist/*.whl

FROM base AS runtime
RUN groupadd --gid 10001 grail && useradd --uid 10001 --gid 10001 --no-log-init --create-home grail
ENV PATH=/opt/grail/bin:$PATH HOME=/home/grail PYTHONUNBUFFERED=1
WORKDIR /home/grail
USER 10001
ENTRYPOINT ["grail"]
CMD ["--help"]

FROM runtime AS cuda
# GKE mounts the driver under /usr/local/nvidia. Elsewhere, NVIDIA's container toolkit adds it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-libraries /opt/grail /opt/grail
COPY --from=package /opt/grail /opt/grail

FROM runtime AS cpu
COPY --from=cpu-libraries /opt/grail /opt/grail
COPY --from=package /opt/grail /opt/grail
