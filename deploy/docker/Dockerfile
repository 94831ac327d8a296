# The agent, the tools, the C library and the MPI layer. From the top of the checkout:
#
#     docker build -f deploy/docker/Dockerfile -t transom:0.1.0 .

FROM rust:1.100-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    cmake dpkg-dev gfortran libclang-dev libfabric-dev libibverbs-dev libnl-3-dev libnl-route-3-dev pkg-config python3
WORKDIR /src
COPY . .
RUN deploy/deb/build /out

FROM debian:bookworm-slim
RUN --mount=from=build,source=/out,target=/out \
    apt-get update && apt-get install -y --no-install-recommends /out/transom_*.deb \
    && rm -r /var/lib/apt/lists/* /etc/transom/agent.toml \
    && install -d -o transom /run/transom
USER transom
EXPOSE 7477 9477
ENTRYPOINT ["transom"]
CMD ["agent", "--metrics", "0.0.0.0:9477"]
