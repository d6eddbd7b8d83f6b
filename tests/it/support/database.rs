//! A database for each test, since notification channels span schemas.
//!
//! The Postgres comes from `ANNALS_TEST_DATABASE_URL`, else it is a managed one, else a container.
//! `ANNALS_TEST_DATABASE` (`url`, `managed` or `container`) forces one.

use std::any::Any;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use annals::internal::{Connection, Database, Installation, ManagedPostgres, Settings};
use testcontainers::bollard::models::PortBinding;
use testcontainers::runners::AsyncRunner;
use testcontainers::{GenericImage, ImageExt};
use url::Url;

use super::until;

/// The Postgres of all tests. A thread keeps it until the process ends.
static POSTGRES: LazyLock<Url> = LazyLock::new(|| {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (url, _kept) = start().await;
            sender.send(url).unwrap();
            std::future::pending::<()>().await;
        });
    });
    receiver.recv().expect("no Postgres for the tests: install one, start Docker, or set ANNALS_TEST_DATABASE_URL")
});

async fn start() -> (Url, Box<dyn Any>) {
    let url = std::env::var("ANNALS_TEST_DATABASE_URL").ok();
    match std::env::var("ANNALS_TEST_DATABASE").ok().as_deref() {
        Some("url") => (url.expect("ANNALS_TEST_DATABASE_URL is not set").parse().unwrap(), Box::new(())),
        None if let Some(url) = url => (url.parse().unwrap(), Box::new(())),
        Some("managed") => managed().await,
        None if Installation::find(None, None).is_ok() => managed().await,
        Some("container") | None => container().await,
        Some(other) => panic!("ANNALS_TEST_DATABASE must be url, managed or container, not {other}"),
    }
}

/// A test runs on each core, and may have three servers.
fn max_connections() -> String {
    format!("max_connections={}", 100 * std::thread::available_parallelism().unwrap().get().max(4))
}

async fn managed() -> (Url, Box<dyn Any>) {
    let directory = super::open_temp_dir().keep();
    let stopped = r#"while kill -0 "$(head -n 1 "$1/postgres/data/postmaster.pid")"; do sleep 0.2; done"#;
    let stop = r#"kill -INT "$(head -n 1 "$1/postgres/data/postmaster.pid")""#;
    let janitor = at_exit(&format!(r#"{stop}; {stopped}; rm -rf "$1""#), directory.to_str().unwrap());
    let postgres = ManagedPostgres::start(&directory, None).await.unwrap();
    TestDatabase::at(socket_url(&postgres)).execute(&format!("ALTER SYSTEM SET {}", max_connections())).await;
    drop(postgres);
    let postgres = ManagedPostgres::start(&directory, None).await.unwrap();
    (socket_url(&postgres), Box::new((postgres, janitor)))
}

pub fn socket_url(postgres: &ManagedPostgres) -> Url {
    format!("postgres://annals@localhost/annals?host={}", postgres.socket_directory().display()).parse().unwrap()
}

async fn container() -> (Url, Box<dyn Any>) {
    let image = std::env::var("ANNALS_POSTGRES_IMAGE").unwrap_or_else(|_| "postgres:17".to_owned());
    let (name, tag) = image.rsplit_once(':').unwrap();
    let (network, password) = (format!("annals-test-{}", std::process::id()), uuid::Uuid::new_v4());
    let janitor = at_exit(r#"docker rm --force --volumes "$1"; docker network rm "$1""#, &network);
    let container = GenericImage::new(name, tag)
        .with_container_name(&network)
        .with_network(&network)
        .with_env_var("POSTGRES_PASSWORD", password)
        .with_cmd(["postgres", "-c", &max_connections()])
        .with_host_config_modifier(|config| {
            let loopback = PortBinding { host_ip: Some("127.0.0.1".to_owned()), host_port: None };
            config.publish_all_ports = Some(false);
            config.port_bindings = Some([("5432/tcp".to_owned(), Some(vec![loopback]))].into());
        })
        .start()
        .await
        .unwrap();
    let port = container.get_host_port_ipv4(5432).await.unwrap();
    let url: Url = format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres").parse().unwrap();
    until("the container takes connections", async || try_connect(&url).await.is_ok()).await;
    (url, Box::new((container, janitor)))
}

/// Runs a script once this process is gone, however it ends. Statics are never dropped.
fn at_exit(script: &str, argument: &str) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("trap '' INT; read _; {script}"), "sh", argument]);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

pub async fn try_connect(url: &Url) -> annals::Result<Connection> {
    Database::new(&Settings::from_url(url.as_str())?)?.connect(drop).await
}

pub struct TestDatabase {
    pub url: Url,
    /// Where to drop it from, unless its whole cluster goes.
    parent: Option<Url>,
}

impl TestDatabase {
    pub async fn new() -> Self {
        Self::with("ENCODING 'UTF8'").await
    }

    /// With options of CREATE DATABASE.
    pub async fn with(options: &str) -> Self {
        let (mut url, name) = (POSTGRES.clone(), format!("annals_test_{}", uuid::Uuid::new_v4().simple()));
        Self::at(url.clone()).execute(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}")).await;
        url.set_path(&name);
        Self { url, parent: Some(POSTGRES.clone()) }
    }

    pub fn at(url: Url) -> Self {
        Self { url, parent: None }
    }

    /// The private Postgres of a server that is running, as its owner.
    pub fn in_directory(data_dir: &std::path::Path) -> Self {
        Self::at(format!("postgres://annals@localhost/annals?host={}/postgres", data_dir.display()).parse().unwrap())
    }

    pub async fn connect(&self) -> Connection {
        try_connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        self.connect().await.batch_execute(sql).await.unwrap();
    }

    /// All of the database as text, with nothing compressed.
    pub async fn dump(&self) -> String {
        let own = Some(Installation::find(None, None).unwrap().program("pg_dump")).filter(|path| path.exists());
        super::run(super::piped(own.unwrap_or_else(|| "pg_dump".into())).arg(self.url.as_str()), b"").await.ok()
    }

    /// The rows as `psql --no-align` prints them.
    pub async fn query(&self, sql: &str) -> String {
        let messages = self.connect().await.simple_query(sql).await.unwrap();
        let rows = messages.iter().filter_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default()).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        rows.collect::<Vec<_>>().join("\n")
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let Some(parent) = self.parent.take() else { return };
        let sql = format!("DROP DATABASE {} WITH (FORCE)", &self.url.path()[1..]);
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        _ = std::thread::spawn(move || runtime().block_on(Self::at(parent).execute(&sql))).join();
    }
}
