# The daemon links the glibc of RUST_BASE, so RUNTIME_BASE needs that or a later one, and so does a released tarball.
ARG RUST_BASE=rust:1.95-slim-bookworm
ARG GO_BASE=golang:1.26-bookworm
ARG RUNTIME_BASE=debian:bookworm-slim

FROM ${RUST_BASE} AS daemon
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin outfitter \
    && install -D target/release/outfitter /out/bin/outfitter \
    && install -D -m 644 LICENSE /out/share/outfitter/LICENSE

FROM ${GO_BASE} AS renderer
# Without cgo the program is static, and makes only the system calls that its seccomp filter allows.
ENV CGO_ENABLED=0
WORKDIR /renderer
COPY renderer hack/notices.sh ./
RUN go build -trimpath -ldflags='-s -w' -o /out/bin/outfitter-render . \
    && mkdir -p /out/share/outfitter && ./notices.sh >/out/share/outfitter/NOTICES

FROM ${RUNTIME_BASE} AS runtime
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/*
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/outfitter"]
CMD ["run"]

# A stage of its own keeps pip out of the image.
FROM runtime AS kcl-engine
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
COPY src/functions/kcl/requirements.txt /tmp/
RUN python3 -m venv --without-pip /opt/kcl \
    && python3 -m pip --python /opt/kcl/bin/python install --only-binary :all: --requirement /tmp/requirements.txt

# The variant for compositions: `--target kcl`.
FROM runtime AS kcl
RUN apt-get update && apt-get install --yes --no-install-recommends python3 && rm -rf /var/lib/apt/lists/*
COPY --from=kcl-engine /opt/kcl /opt/kcl
ENV OUTFITTER_KCL_PYTHON=/opt/kcl/bin/python
COPY --from=renderer /out /usr/local
COPY --from=daemon /out /usr/local
USER 65532:65532

FROM runtime
COPY --from=renderer /out /usr/local
COPY --from=daemon /out /usr/local
USER 65532:65532
