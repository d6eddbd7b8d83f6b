ARG RUST_IMAGE=rust:1.95-bookworm
# With postgres:17-bookworm here, the server can run a private Postgres.
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
ARG CARGO_PROFILE_RELEASE_OPT_LEVEL=3
WORKDIR /src
# The dependencies get a layer of their own, which a change to the source leaves as it is.
COPY Cargo.toml Cargo.lock ./
RUN mkdir -p src benches tests/it \
    && touch src/lib.rs tests/it/main.rs \
        benches/archive.rs benches/audit.rs benches/compare.rs benches/incidents.rs benches/limits.rs benches/page.rs \
        benches/past.rs benches/questions.rs benches/sql.rs \
    && echo 'fn main() {}' >src/main.rs \
    && cargo build --release --locked
COPY . .
RUN touch src/lib.rs src/main.rs && cargo build --release --locked

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/annals /usr/local/bin/
# Postgres runs only as a user who has a name.
RUN echo 'annals:x:65532:65532::/var/lib/annals:/usr/sbin/nologin' >>/etc/passwd && echo 'annals:x:65532:' >>/etc/group
USER 65532:65532
# Unless it holds Postgres, run it with ANNALS_DATABASE_URL. Give it ANNALS_ACL=true, or where
# the port is safe ANNALS_INSECURE=true.
ENV ANNALS_LISTEN=0.0.0.0:4650
EXPOSE 4650
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["annals", "status", "--health"]
ENTRYPOINT ["annals"]
CMD ["serve"]
