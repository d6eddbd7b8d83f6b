# annals on http://127.0.0.1:4650, with a Postgres that only it can reach.
# With --profile cluster, there are three servers, behind a proxy on http://127.0.0.1:4651.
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

  # Runs once at each start, and makes the login as which `annals sql` runs.
  sql-login:
    image: ${ANNALS_POSTGRES_IMAGE:-postgres:17}
    environment:
      PGPASSWORD: ${ANNALS_POSTGRES_PASSWORD:-annals}
      SQL_PASSWORD: ${ANNALS_SQL_PASSWORD:-annals_sql}
    entrypoint:
      - sh
      - -c
      - |
        psql --host=postgres --username=annals --quiet --set=ON_ERROR_STOP=1 --set=password="$$SQL_PASSWORD" <<'SQL'
        SELECT 'CREATE ROLE annals_sql LOGIN' WHERE to_regrole('annals_sql') IS NULL \gexec
        ALTER ROLE annals_sql PASSWORD :'password';
        ALTER ROLE annals_sql SET temp_file_limit = '4GB';
        SQL
    depends_on:
      postgres:
        condition: service_healthy

  annals: &annals
    build:
      context: .
      args:
        RUST_IMAGE: ${ANNALS_RUST_IMAGE:-rust:1.95-bookworm}
        RUNTIME_IMAGE: ${ANNALS_RUNTIME_IMAGE:-debian:bookworm-slim}
        CARGO_PROFILE_RELEASE_OPT_LEVEL: ${CARGO_PROFILE_RELEASE_OPT_LEVEL:-3}
    environment:
      ANNALS_DATABASE_URL: postgres://annals@postgres/annals
      PGPASSWORD: ${ANNALS_POSTGRES_PASSWORD:-annals}
      ANNALS_SQL_DATABASE_URL: postgres://annals_sql:${ANNALS_SQL_PASSWORD:-annals_sql}@postgres/annals
      ANNALS_ACL: ${ANNALS_ACL:-false}
      ANNALS_NOMAD: ${ANNALS_NOMAD:-}
      NOMAD_TOKEN: ${NOMAD_TOKEN:-}
      ANNALS_MASTER_KEY: ${ANNALS_MASTER_KEY:-}
      # The container must listen beyond its own loopback. The port below is on the host's.
      ANNALS_INSECURE: "true"
      ANNALS_ALLOW_HOST: annals,proxy
    ports:
      - 127.0.0.1:${ANNALS_PORT:-4650}:4650
    depends_on:
      sql-login:
        condition: service_completed_successfully
    restart: unless-stopped

  annals-2: &further
    <<: *annals
    profiles: [cluster]
    ports: []

  annals-3: *further

  proxy:
    profiles: [cluster]
    image: ${ANNALS_PROXY_IMAGE:-haproxy:3.2}
    command: [haproxy, -f, /etc/annals/haproxy.cfg]
    volumes:
      - ./deploy/haproxy.cfg:/etc/annals/haproxy.cfg:ro
    ports:
      - 127.0.0.1:${ANNALS_PROXY_PORT:-4651}:4650
    restart: unless-stopped

volumes:
  postgres:
