# The binary is static and brings its own TLS, so the image needs little more than CA certificates.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache musl-dev ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin outfitter

# The variant for compositions: `--target kcl`.
FROM python:3.11-slim AS kcl
COPY src/functions/kcl/requirements.txt /tmp/
RUN pip install --no-cache-dir --only-binary :all: --requirement /tmp/requirements.txt
COPY --from=build /src/target/release/outfitter /usr/local/bin/outfitter
ENV OUTFITTER_KCL_PYTHON=/usr/local/bin/python3
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/outfitter"]
CMD ["run"]

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/outfitter /usr/local/bin/outfitter
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/outfitter"]
CMD ["run"]
