//! Database URLs, judged by psql, and the private Postgres.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use annals::internal::{Database, Settings};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

use super::read;
use crate::support::*;
use crate::truth::input;

const URL: &str = "postgresql://app:example@localhost:26011/app";
const HBA: &str = "local all all trust\nhostssl all admin 127.0.0.1/32 cert\nhostssl all plain 127.0.0.1/32 password\n\
                   hostssl all app 127.0.0.1/32 scram-sha-256";

/// A Postgres that takes only TLS, and has the certificates of `make-certs.sh` in its directory.
struct TlsPostgres {
    postgres: Child,
    port: u16,
    data: PathBuf,
    cluster: OwnCluster,
}

impl TlsPostgres {
    /// Makes the roles and the certificates.
    async fn prepare() -> OwnCluster {
        let mut cluster = OwnCluster::start().await;
        let roles = "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'example'; CREATE ROLE admin LOGIN SUPERUSER;
                     CREATE ROLE plain LOGIN SUPERUSER PASSWORD 'a b?:c'";
        cluster.database.execute(roles).await;
        cluster.database.execute("CREATE DATABASE app").await;
        cluster.stop();
        let data = cluster.data();
        // The same name as the real authority's, and another key.
        let impostor = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test-ca -keyout other.key -out other.crt";
        let script = format!("{}\n{impostor}", fs::read_to_string(input("make-certs.sh")).unwrap());
        assert!(cluster.as_owner("sh").current_dir(&data).args(["-c", &script]).status().await.unwrap().success());
        fs::write(data.join("pg_hba.conf"), HBA).unwrap();
        cluster
    }

    async fn start(cluster: OwnCluster, certificate: &str, more: &[&str]) -> Self {
        let data = cluster.data();
        let port = free_ports();
        let settings = [
            format!("--port={port}"),
            format!("--unix_socket_directories={}", data.display()),
            format!("--ssl_cert_file={certificate}.crt"),
            format!("--ssl_key_file={certificate}.key"),
        ];
        let mut arguments = vec!["-h", "127.0.0.1", "-l", "--ssl_ca_file=ca.crt"];
        arguments.extend(settings.iter().map(String::as_str).chain(more.iter().copied()));
        Self { postgres: cluster.run_by_hand(&arguments).await, port, data, cluster }
    }

    /// Aims a sample at this server. `~` stands for its directory.
    fn url(&self, sample: &str) -> String {
        let sample = sample.replace("=self.crt", "=~/self.crt").replace('~', self.data.to_str().unwrap());
        sample.replace("26011", &self.port.to_string())
    }

    /// Both connect, or else both refuse and annals names this cause. Opening a database takes both drivers.
    async fn check(&self, sample: &str, cause: Option<&str>) {
        let url = self.url(sample);
        let mut psql = self.cluster.as_owner("psql");
        psql.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let by_psql = psql.args(["-Xqw", "-c", "", &url]).status().await.unwrap();
        assert_eq!(by_psql.success(), cause.is_none(), "psql with {sample}");
        let opened = async { Database::open(&Settings::from_url(&url)?).await };
        match (opened.await.err().map(|error| error.to_string()), cause) {
            (None, None) => {}
            (Some(error), Some(cause)) if error.contains(cause) && !error.contains("example") => {}
            (error, _) => panic!("{sample}: {error:?}"),
        }
    }

    async fn stop(mut self) -> OwnCluster {
        kill_process(Pid::from_raw(self.postgres.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
        self.postgres.wait().await.unwrap();
        self.cluster
    }
}

#[tokio::test]
async fn annals_connects_where_psql_does() {
    let postgres = TlsPostgres::start(TlsPostgres::prepare().await, "self", &[]).await;
    let samples = ["postgres-channel-binding.txt", "postgres-libpq-forms.txt", "postgres-certs.txt"].map(read).concat();
    let samples = Vec::from_iter(samples.lines().filter(|line| !line.starts_with('#')));
    assert_eq!(samples.len(), 6);
    for sample in samples {
        postgres.check(sample, None).await;
    }

    let passfile = postgres.url("~/passwords");
    let text = "# Mine\nother:*:*:*:wrong\nlocalhost:*:app:plain:a b?\\:c\n";
    let mut write = postgres.cluster.as_owner("sh");
    assert!(write.args(["-c", r#"printf %s "$1" > "$0""#, &passfile, text]).status().await.unwrap().success());
    fs::set_permissions(&passfile, Permissions::from_mode(0o600)).unwrap();
    let plain = "host = localhost port=26011 dbname=app user=plain";
    for (sample, cause) in [
        (format!("{plain} password='a b?:c'"), None),
        (format!(r"{plain} password=a\ b?:c"), None),
        (format!("{plain} passfile=~/passwords"), None),
        ("postgres://plain:a%20b?:c@localhost:26011/app".to_owned(), None),
        (format!("{URL}?keepalives=0&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000"), None),
        (format!("{URL}?client_encoding=utf8&sslcompression=0&fallback_application_name=a&connect_timeout=0"), None),
        (format!("{URL}?sslmode=require&sslsni=0&ssl_min_protocol_version=TLSv1.2&channel_binding=disable"), None),
        (format!("{URL}?sslmode=verify-full&sslrootcert=~/self.crt&channel_binding=require"), None),
        (format!("{URL}?sslmode=verify-ca&sslrootcert=~/ca.crt"), Some("in sslrootcert")),
        (format!("{URL}?sslmode=verify-full&sslrootcert=~/self.crt&host=127.0.0.1"), Some("use a name that")),
        (format!("{plain} password='a b?:c' channel_binding=require"), Some("checked with SCRAM")),
        (format!("{URL}?channel_binding=require&sslmode=disable"), Some("needs TLS")),
        (format!("{URL}?channel_binding=require&password=wrong"), Some("password authentication failed")),
        (format!("{URL}?ssl=false"), Some("use sslmode")),
        (format!("{URL}?SSLMODE=require"), Some("\"SSLMODE\" is not one of")),
        (format!("jdbc:{URL}"), Some("must look like postgres://")),
    ] {
        postgres.check(&sample, cause).await;
    }
    postgres.stop().await;
}

#[tokio::test]
async fn certificates_of_version_1_are_checked_as_psql_checks_them() {
    let mut cluster = TlsPostgres::prepare().await;
    for tls in ["TLSv1.2", "TLSv1.3"] {
        let postgres =
            TlsPostgres::start(cluster, "v1-localhost", &[&format!("--ssl_max_protocol_version={tls}")]).await;
        for (query, cause) in [
            ("", None),
            ("sslmode=require&channel_binding=require", None),
            ("sslmode=verify-full&sslrootcert=~/ca.crt", None),
            ("sslmode=verify-ca&sslrootcert=~/ca.crt&host=127.0.0.1", None),
            ("user=admin&sslcert=~/v1-admin.crt&sslkey=~/v1-admin.key", None),
            ("sslmode=verify-full&sslrootcert=~/ca.crt&host=127.0.0.1", Some("not valid for name")),
            ("sslmode=verify-ca&sslrootcert=~/self.crt", Some("sslrootcert")),
            ("sslmode=verify-ca&sslrootcert=~/other.crt", Some("certificate")),
        ] {
            postgres.check(&format!("{URL}?{query}"), cause).await;
        }
        cluster = postgres.stop().await;
    }
}

/// Only sqlx serves this route, and it has no channel binding of its own.
#[tokio::test]
async fn channel_binding_holds_for_every_connection() {
    let postgres = TlsPostgres::start(TlsPostgres::prepare().await, "self", &[]).await;
    let url = postgres.url(read("postgres-channel-binding.txt").trim());
    let server = Server::start(&mut annals(&["serve", "--database-url", &url])).await;
    server.append(event("a")).await;
    server.get("/v1/resources").await.ok();

    fs::write(postgres.data.join("pg_hba.conf"), HBA.replace("scram-sha-256", "password")).unwrap();
    let admin = TestDatabase::at(postgres.url("postgres://admin@localhost:26011/app?host=~").parse().unwrap());
    admin.execute("SELECT pg_reload_conf()").await;
    until("sqlx keeps its password to itself", async || {
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'").await;
        server.get("/v1/resources").await.text().contains("did not use channel binding")
    })
    .await;
    postgres.stop().await;
}

#[test]
fn what_the_drivers_cannot_do_is_refused_with_the_way_out() {
    for (parameter, way_out) in [
        ("sslpassword=hunter2", "decrypt the key"),
        ("sslcrl=revoked.pem", "have sslrootcert name only"),
        ("service=prod", "copy the service's parameters"),
        ("ssl_min_protocol_version=TLSv1.3", "set it in Postgres"),
    ] {
        let error = Settings::from_url(&format!("{URL}?{parameter}")).err().unwrap().to_string();
        assert!(error.contains(way_out) && !error.contains("hunter2"), "{error}");
    }
}

/// Whether case is known beyond ASCII, and how text sorts.
async fn case_and_order(data_dir: &Path) -> String {
    let mut server = Server::in_directory(data_dir, &[]).await;
    let sql =
        "SELECT payload ->> 'name' ILIKE '%müller%' AS matches, 'Z' < 'a' AS bytewise FROM events WHERE topic = 'T'";
    server.append(r#"{"Topic":"T","Index":1,"Source":"s","Payload":{"name":"MÜLLER"}}"#).await;
    let answer = server.post("/v1/sql", serde_json::json!({"Query": sql}).to_string()).await.ok();
    server.stop().await;
    answer["Rows"].to_string()
}

#[tokio::test]
async fn the_private_postgres_knows_case_and_an_old_one_can_be_moved() {
    let mut cluster = OwnCluster::start().await;
    let mut maintenance = cluster.database.url.clone();
    maintenance.set_path("postgres");
    let maintenance = TestDatabase::at(maintenance);
    // As release 0.1.0 made it.
    maintenance.execute("DROP DATABASE annals WITH (FORCE)").await;
    maintenance.execute("CREATE DATABASE annals").await;
    cluster.stop();
    let data = cluster.data();
    let data_dir = data.ancestors().nth(2).unwrap();
    assert_eq!(case_and_order(data_dir).await, "[[false,true]]");

    let snapshot = async |verb| {
        run(annals(&["snapshot", verb, "log.snap", "--data-dir", "."]).current_dir(data_dir), b"").await.ok()
    };
    snapshot("save").await;
    fs::rename(data_dir.join("postgres"), data_dir.join("postgres.old")).unwrap();
    snapshot("restore").await;
    assert_eq!(case_and_order(data_dir).await, "[[true,true]]");
}
