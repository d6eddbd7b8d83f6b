# annals on http://127.0.0.1:4650, with a Postgres that only it can reach.
services:
  postgres:
    image: ${ANNALS_POSTGRES_IMAGE:-postgres:17}
    environment:
      POSTGRES_USER: annals
      POSTGRES_PASSWORD: ${ANNALS_POSTGRES_PASSWORD:-annals}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while the image sets up a new database, it answers only on its socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=annals"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  annals:
    build:
      context: .
      args:
        RUST_IMAGE: ${ANNALS_RUST_IMAGE:-rust:1.95-bookworm}
        RUNTIME_IMAGE: ${ANNALS_RUNTIME_IMAGE:-debian:bookworm-slim}
    environment:
      ANNALS_DATABASE_URL: postgres://annals@postgres/annals
      PGPASSWORD: ${ANNALS_POSTGRES_PASSWORD:-annals}
      # The container must listen beyond its own loopback. The port below is on the host's.
      ANNALS_INSECURE: "true"
      ANNALS_ALLOW_HOST: annals
    ports:
      - 127.0.0.1:${ANNALS_PORT:-4650}:4650
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped

volumes:
  postgres:
