# Both programs are static, so they run on either base image.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin outfitter

FROM golang:1.26-alpine AS renderer
WORKDIR /src
COPY renderer hack/notices.sh ./
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/bin/outfitter-render . \
    && mkdir -p /out/share/outfitter && ./notices.sh >/out/share/outfitter/NOTICES

# The variant for compositions: `--target kcl`.
FROM python:3.11-slim AS kcl
RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -rf /var/lib/apt/lists/*
COPY src/functions/kcl/requirements.txt /tmp/
RUN pip install --no-cache-dir --only-binary :all: --requirement /tmp/requirements.txt
COPY --from=renderer /out /usr/local
COPY --from=build /src/target/release/outfitter /usr/local/bin/outfitter
ENV OUTFITTER_KCL_PYTHON=/usr/local/bin/python3
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/outfitter"]
CMD ["run"]

FROM alpine:3.23
RUN apk add --no-cache ca-certificates git
COPY --from=renderer /out /usr/local
COPY --from=build /src/target/release/outfitter /usr/local/bin/outfitter
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/outfitter"]
CMD ["run"]
