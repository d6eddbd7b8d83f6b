//! A database of the user's own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use futures_util::future::join_all;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use url::Url;

use crate::support::*;

async fn refusal(url: &Url) -> String {
    run(&mut annals(&["serve", "--listen=127.0.0.1:0", "--database-url", url.as_str()]), b"").await.failed()
}

#[tokio::test]
async fn replicas_can_start_together() {
    let database = TestDatabase::new().await;
    let servers = join_all((0..6).map(|_| Server::on(&database.url, &[]))).await;
    for (number, server) in (1..).zip(&servers) {
        assert_eq!(position(&server.append(event(number)).await), number);
    }
    let outside = "SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace";
    assert_eq!(database.query(outside).await, "0");
}

#[tokio::test]
async fn an_unsuitable_database_is_refused() {
    let (_, database) = Server::fresh().await;
    database.add_migration(9999).await;
    assert_contains(&refusal(&database.url).await, "(migration 9999) is newer than annals");

    let latin = TestDatabase::with("ENCODING 'LATIN1' LOCALE 'C'").await;
    assert_contains(&refusal(&latin.url).await, "encoding is LATIN1, and annals needs UTF8");
    assert_eq!(latin.query("SELECT to_regnamespace('annals')").await, "");

    let mut missing = database.url.clone();
    missing.set_path("no_such_database");
    assert_contains(&refusal(&missing).await, "database \"no_such_database\" does not exist");
}

#[tokio::test]
async fn a_role_that_only_owns_its_schema_is_enough() {
    let cluster = OwnCluster::start().await;
    cluster
        .database
        .execute("CREATE ROLE plain LOGIN; ALTER ROLE plain SET default_transaction_isolation = serializable")
        .await;
    let mut url = cluster.database.url.clone();
    url.set_username("plain").unwrap();
    assert_contains(&refusal(&url).await, "the role must own the schema annals");

    cluster.database.execute("CREATE SCHEMA annals AUTHORIZATION plain").await;
    let (a, b) = (Server::on(&url, &[]).await, Server::on(&url, &[]).await);
    join_all([&a, &b].repeat(10).into_iter().map(|server| server.append(event("a")))).await;
    assert_eq!(a.replay("").await.len(), 20);

    // Health is about appends, not about connections.
    cluster.database.execute("ALTER SYSTEM SET default_transaction_read_only = on").await;
    cluster.database.execute("SELECT pg_reload_conf()").await;
    a.until_health(503).await;
    a.post("/v1/events", event("b")).await.refused(503, "read-only");
    assert_contains(&a.run(&["status"]).await.failed(), "the server cannot append");
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

/// The server starts only if both drivers connect, and Postgres here takes nothing but TLS.
#[tokio::test]
async fn each_sslmode_checks_what_it_says() {
    let mut cluster = OwnCluster::start().await;
    cluster.database.execute("ALTER ROLE annals PASSWORD 'p@ss word'; CREATE ROLE certified LOGIN SUPERUSER").await;
    cluster.stop();
    let (data, ca) = (cluster.data(), authority("right"));
    let owner = fs::metadata(&data).unwrap();
    let write = |name: &str, text: &str| {
        fs::write(data.join(name), text).unwrap();
        fs::set_permissions(data.join(name), Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(data.join(name), Some(owner.uid()), Some(owner.gid())).unwrap();
    };
    for (file, name) in [("server", "localhost"), ("client", "certified")] {
        let (key, mut parameters) = (KeyPair::generate().unwrap(), CertificateParams::new([name.to_owned()]).unwrap());
        parameters.distinguished_name.push(DnType::CommonName, name);
        write(&format!("{file}.crt"), &parameters.signed_by(&key, &ca).unwrap().pem());
        write(&format!("{file}.key"), &key.serialize_pem());
    }
    write("right.crt", &ca.pem());
    write("wrong.crt", &authority("wrong").pem());
    write("pg_hba.conf", "hostssl all certified 127.0.0.1/32 cert\nhostssl all annals 127.0.0.1/32 scram-sha-256");

    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let tls_only = ["-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-l", "-c", "ssl_ca_file=right.crt"];
    let mut postgres = cluster.run_by_hand(&tls_only).await;

    let url = |login: &str, host: &str, query: &str| -> Url {
        format!("postgres://{login}@{host}:{port}/annals?{}", query.replace('~', data.to_str().unwrap()))
            .parse()
            .unwrap()
    };
    let login = "annals:p%40ss%20word";
    for url in [
        url(login, "127.0.0.1", ""),
        url(login, "127.0.0.1", "sslmode=require"),
        url(login, "127.0.0.1", "sslmode=verify-ca&sslrootcert=~/right.crt"),
        url(login, "localhost", "sslmode=verify-full&sslrootcert=~/right.crt"),
        url(
            "certified",
            "localhost",
            "sslmode=verify-full&sslrootcert=~/right.crt&sslcert=~/client.crt&sslkey=~/client.key",
        ),
    ] {
        let server = Server::on(&url, &[]).await;
        let receipt = server.append(event("a")).await;
        assert_eq!(server.replay("").await.last().map(position), Some(position(&receipt)), "{url}");
    }
    for (url, cause) in [
        (url(login, "127.0.0.1", "sslmode=disable"), "no encryption"),
        (url(login, "127.0.0.1", "sslmode=verify-full&sslrootcert=~/right.crt"), "not valid for name"),
        (url(login, "localhost", "sslmode=verify-full"), "UnknownIssuer"),
        (url(login, "localhost", "sslmode=verify-ca&sslrootcert=~/wrong.crt"), "UnknownIssuer"),
        (url(login, "localhost", "sslmode=require&sslrootcert=~/wrong.crt"), "UnknownIssuer"),
        (url(login, "localhost", "sslmode=verify-full&sslrootcert=~/absent.crt"), "cannot use sslrootcert"),
        (url("annals:hunter2", "localhost", ""), "password authentication failed"),
    ] {
        let error = refusal(&url).await;
        assert!(error.contains(cause) && !error.contains("hunter2") && !error.contains("p%40ss"), "{url}: {error}");
    }

    // From here on, the system trusts the issuer of Postgres's certificate, as it would a public one.
    let serve = |query: &str| {
        let url = url(login, "localhost", query);
        let mut command = annals(&["serve", "--listen=127.0.0.1:0", "--database-url", url.as_str()]);
        command.env("SSL_CERT_FILE", data.join("right.crt"));
        command
    };
    Server::start(&mut serve("sslmode=verify-full")).await.stop().await;

    // A running server meets that certificate in the place of its own authority's. Only sqlx serves this route.
    let own = authority("own");
    let key = KeyPair::generate().unwrap();
    write("own.crt", &own.pem());
    let certificate = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &own).unwrap();
    write("other.crt", &certificate.pem());
    write("other.key", &key.serialize_pem());
    let admin = TestDatabase::at(url(login, "localhost", "sslmode=require"));
    let present = async |name: &str, issuer: &str| {
        admin.execute(&format!("ALTER SYSTEM SET ssl_cert_file = '{name}.crt'")).await;
        admin.execute(&format!("ALTER SYSTEM SET ssl_key_file = '{name}.key'")).await;
        admin.execute("SELECT pg_reload_conf()").await;
        let checking = url(login, "localhost", &format!("sslmode=verify-ca&sslrootcert=~/{issuer}.crt"));
        until("Postgres has the certificate", async || try_connect(&checking).await.is_ok()).await;
    };
    for mode in ["verify-ca", "verify-full"] {
        present("other", "own").await;
        let server = Server::start(&mut serve(&format!("sslmode={mode}&sslrootcert=~/own.crt"))).await;
        let large = config_map("large", serde_json::json!({"text": "x".repeat(1_500_000)}));
        server.client().applier().apply(large).run().await.unwrap();
        assert!(server.get("/v1/resources").await.body.len() > 1_500_000);

        present("server", "right").await;
        let others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        admin.execute(&format!("SELECT pg_terminate_backend(pid, 5000) {others}")).await;
        until("sqlx refuses the certificate", async || {
            server.get("/v1/resources").await.text().contains("UnknownIssuer")
        })
        .await;
        assert_eq!(admin.query(&format!("SELECT count(*) {others} AND query ~ 'annals'")).await, "0");
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        let mut command = serve(&format!("sslmode={mode}&sslrootcert=~/wrong.crt"));
        assert_contains(&run(&mut command, b"").await.failed(), "UnknownIssuer");
    }
    kill_process(Pid::from_raw(postgres.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
    postgres.wait().await.unwrap();
}
