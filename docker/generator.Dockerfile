# The engine and DPDK. `gaplab init --docker DIR` writes the folder to build it in.
ARG GAPLAB_BASE_IMAGE=debian:12-slim

# The engine's shim is compiled here, so that the image needs no compiler.
FROM ${GAPLAB_BASE_IMAGE} AS shim
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libdpdk-dev pkg-config
COPY gaplab-engine /usr/local/bin/
RUN gaplab-engine --write-dpdk-shim /shim.so

FROM ${GAPLAB_BASE_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends iproute2 '^librte-mempool-ring[0-9]+$' \
        '^librte-net-(e1000-|i40e|ice|ixgbe|memif|null|virtio)[0-9]+$' \
    && rm -rf /var/lib/apt/lists/*
COPY --from=shim /shim.so /usr/local/lib/gaplab-shim.so
COPY gaplab-engine gaplab-router /usr/local/bin/
ENV GAPLAB_DPDK_SHIM=/usr/local/lib/gaplab-shim.so
# It only waits. gaplab starts engines in it with `docker exec`.
CMD ["sleep", "infinity"]
