# From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t penstock:0.1.0 .
FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked --bin penstock \
    && install -D --strip target/release/penstock /out/penstock \
    && ln -s penstock /out/ratelimit

# The C library and the public certificate authorities; no shell. It must be the same Debian release as above.
FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title="Penstock" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /bin/
COPY LICENSE /usr/share/doc/penstock/LICENSE
# By number, so that Kubernetes can tell that it is not root.
USER 65534:65534
EXPOSE 8080 8081
# It runs the command that it is given. With none, it serves that folder, or stands in for envoyproxy/ratelimit if there
# is no such folder and that program's variables are set.
ENTRYPOINT ["/bin/penstock", "entrypoint", "--policy=/etc/penstock/policy", "--"]
