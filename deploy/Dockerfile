# From the repository's root:
#   docker build -f deploy/Dockerfile -t kvtrain:0.1.0 .
#   docker build -f deploy/Dockerfile -t kvtrain:0.1.0-cuda --build-arg FLAVOR=cuda .
# Add --build-arg EXTRAS=parquet,s3,torch for PyTorch. The tests run each of these steps outside a container.
ARG FLAVOR=cpu

FROM debian:12-slim AS cpu-tools
FROM debian:12-slim AS cpu-base
FROM nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 AS cuda-tools
FROM nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04 AS cuda-base

# hadolint ignore=DL3006
FROM ${FLAVOR}-tools AS wheel
WORKDIR /source
COPY scripts/install-packages.sh scripts/
RUN scripts/install-packages.sh build
COPY . .
RUN make wheel

# hadolint ignore=DL3006
FROM ${FLAVOR}-base
ARG EXTRAS=parquet,s3
RUN --mount=from=wheel,source=/source,target=/source \
    --mount=type=tmpfs,target=/var/lib/apt/lists \
    /source/scripts/install-packages.sh run && \
    /source/scripts/install-wheel.sh /opt/kvtrain "$EXTRAS"
ENV PATH=/opt/kvtrain/bin:$PATH
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["kvtrain"]
CMD ["--help"]
