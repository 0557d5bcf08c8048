# The `a2a-cache` command, as a gateway. See docs/guides/deploy-a-gateway.md.

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package a2a-cache-cli

# It has the CA certificates for an https agent and for rediss://, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/a2a-cache /usr/local/bin/
ENV A2A_CACHE_LISTEN=0.0.0.0:8080 A2A_CACHE_ADMIN=0.0.0.0:9090
EXPOSE 8080 9090
ENTRYPOINT ["a2a-cache"]
CMD ["gateway"]
