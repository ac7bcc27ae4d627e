# `make image` builds this with buildah. With Docker, from the repository's root:
#   docker build -f deploy/Dockerfile -t kvtrain:0.1.0 .
#   docker build -f deploy/Dockerfile -t kvtrain:0.1.0-cuda --build-arg FLAVOR=cuda .
# Add --build-arg EXTRAS=parquet,s3,torch for PyTorch.
ARG FLAVOR=cpu
ARG DEBIAN=debian:12-slim

# hadolint ignore=DL3006
FROM ${DEBIAN} AS cpu-tools
# hadolint ignore=DL3006
FROM ${DEBIAN} AS cpu-base
FROM nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 AS cuda-tools
FROM nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04 AS cuda-base

# hadolint ignore=DL3006
FROM ${FLAVOR}-tools AS build
WORKDIR /source
COPY scripts/install-packages.sh scripts/
RUN scripts/install-packages.sh build
COPY . .
RUN make wheel

# `--build-context wheels=FOLDER` takes the place of this stage, and so skips the build.
FROM scratch AS wheels
COPY --from=build /source/dist/ /

# hadolint ignore=DL3006
FROM ${FLAVOR}-base
ARG EXTRAS=parquet,s3
# The authorities that pip trusts during the build.
ARG PIP_CERT=/etc/ssl/certs/ca-certificates.crt
RUN --mount=source=scripts,target=/mnt/scripts \
    --mount=from=wheels,target=/mnt/wheels \
    --mount=type=tmpfs,target=/var/lib/apt/lists \
    --mount=type=tmpfs,target=/var/cache/apt \
    /mnt/scripts/install-packages.sh run && \
    /mnt/scripts/install-wheel.sh /opt/kvtrain "$EXTRAS" /mnt/wheels
ENV PATH=/opt/kvtrain/bin:$PATH
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["kvtrain"]
CMD ["--help"]
