//! SIGHUP, and `serve --check`.

use rustix::process::Signal;
use tempfile::TempDir;

use super::{dead_address, until_verdict, verdict};
use crate::support::*;

fn cluster(name: &str, address: &str) -> String {
    format!("[[nomad]]\nname = \"{name}\"\naddresses = [\"{address}\"]\n")
}

struct Configured {
    server: Server,
    folder: TempDir,
    database: TestDatabase,
}

impl Configured {
    async fn start(text: &str, flags: &[&str]) -> Self {
        let (folder, database) = (open_temp_dir(), TestDatabase::new().await);
        let path = write_file(&folder, "annals.toml", text);
        Self { server: Server::on(&database.url, &[&["--config", &path], flags].concat()).await, folder, database }
    }

    /// Returns what the server logs of it.
    async fn reload(&self, text: &str) -> String {
        write_file(&self.folder, "annals.toml", text);
        let before = self.server.log().len();
        self.server.signal(Signal::HUP);
        let has_ended = |log: &str| log.contains("reloaded") && log.ends_with('\n');
        until("the reload ends", async || has_ended(&self.server.log()[before..])).await;
        self.server.log()[before..].to_owned()
    }

    async fn until_index(&self, source: &str, index: u64) {
        self.server.until_source(source, "Index", |last| *last == index).await;
    }
}

#[tokio::test]
async fn a_cluster_is_added_changed_and_removed_while_another_goes_on() {
    let (mut prod, mut staging) = (ScriptedNomad::start().await, ScriptedNomad::start().await);
    let only_prod = cluster("prod", &prod.url);
    let it = Configured::start(&only_prod, &[]).await;
    // The one subscription to prod must last through all that follows.
    let steady = prod.subscription(0).await;
    steady.job(1, "a");

    let both = only_prod.clone() + &cluster("staging", &staging.url);
    assert_contains(&it.reload(&both).await, "reloaded the configuration: added staging\n");
    let first = staging.subscription(0).await;
    first.job(10, "b");
    it.until_index("staging", 10).await;

    let changed =
        format!("# The same in other words.\n{}{only_prod}", cluster("staging", &staging.url) + "token = 't'\n");
    assert_contains(&it.reload(&changed).await, "reloaded the configuration: changed staging\n");
    let second = staging.subscription(10).await;
    second.job(10, "b").job(11, "c");
    it.until_index("staging", 11).await;
    assert_contains(&it.reload(&changed).await, "no cluster has changed");

    assert_contains(&it.reload(&only_prod).await, "reloaded the configuration: removed staging\n");
    until("it has stopped", async || verdict(&it.server).await.ends_with(", staging stopped")).await;
    assert_eq!(it.server.any_metric(r#"annals_source_up{source="staging"}"#).await, None);
    assert_contains(&it.server.run(&["status"]).await.ok(), "annals source retire staging");
    it.server.run(&["source", "retire", "staging"]).await.ok();
    assert!(!verdict(&it.server).await.contains("staging"));

    // Recording it again brings it back.
    it.reload(&both).await;
    let third = staging.subscription(11).await;
    third.job(11, "c").job(12, "d");
    it.until_index("staging", 12).await;
    it.server.until_source("staging", "Retired", |retired| *retired == false).await;
    assert_eq!(keys(&it.server.replay("source=staging").await), ["b", "c", "d"]);

    steady.job(2, "e");
    it.until_index("prod", 2).await;
    assert_eq!(it.server.log().matches("this server leads").count(), 1);
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_says_why() {
    let mut prod = ScriptedNomad::start().await;
    let it = Configured::start(&cluster("prod", &prod.url), &[]).await;
    let steady = prod.subscription(0).await;
    it.server.post("/v1/events?source=demo", event("a")).await.ok();
    let new = cluster("new", &dead_address());
    for (text, cause) in [
        (format!("{new}token = hunter2\n"), "annals.toml: line 4: "),
        (format!("retian = '30d'\n{new}"), "line 1: unknown field `retian`"),
        (format!("retain = 'soon'\n{new}"), "--retain: must be a duration"),
        (format!("{new}token_file = 'missing'\n"), "cannot read token_file"),
        (new.repeat(2), "two clusters are named new"),
        (new.clone() + &cluster("demo", &prod.url), "the source demo exists, and is of the kind direct"),
        (format!("redact_path = ['Job.Meta.*']\n{new}"), "so has redaction, which needs a restart"),
    ] {
        let log = it.reload(&text).await;
        assert_contains(&log, "was not reloaded, and nothing has changed");
        assert_contains(&log, cause);
    }
    assert!(!it.server.log().contains("hunter2"));
    assert!(!it.server.get("/v1/sources").await.text().contains("\"new\""));
    steady.job(1, "a");
    it.until_index("prod", 1).await;
}

#[tokio::test]
async fn a_change_that_needs_a_restart_or_is_overridden_is_named() {
    let it = Configured::start("retain = '30d'\nsql_timeout = '5s'\n", &["--poll-interval=2s"]).await;
    let changed = "retain = '90d'\nacl = true\npoll_interval = '3s'\ndefault_source = 'demo'\nsql_timeout = '5s'\n";
    let log = it.reload(changed).await;
    assert_contains(&log, "these changes need a restart: acl, retain\n");
    assert_contains(&log, "a flag or a variable overrides them: poll_interval\n");
    assert_eq!(it.server.get("/v1/status").await.ok()["DefaultSource"], "demo");
    assert_contains(&it.reload(changed).await, "need a restart: acl, retain\n");
    assert!(!it.reload("retain = '30d'\nsql_timeout = '5s'\n").await.contains("restart"));
}

#[tokio::test]
async fn a_server_that_does_not_lead_records_the_new_cluster_once_it_does() {
    let mut nomad = ScriptedNomad::start().await;
    let Configured { server: mut leader, folder, database } = Configured::start("", &[]).await;
    let path = write_file(&folder, "annals.toml", "");
    let it = Configured { server: Server::on(&database.url, &["--config", &path]).await, folder, database };
    it.reload(&cluster("prod", &nomad.url)).await;
    until_verdict(&leader, "degraded: prod stopped").await;
    leader.stop().await;
    let subscription = nomad.subscription(0).await;
    subscription.job(1, "a");
    it.until_index("prod", 1).await;
}

#[tokio::test]
async fn a_service_without_a_file_outlives_a_reload() {
    let (server, _database) = Server::fresh().await;
    server.signal(Signal::HUP);
    until("it says so", async || server.log().contains("there is no configuration file")).await;
    server.append(event("alive")).await;
}

#[tokio::test]
async fn check_validates_and_touches_nothing() {
    let folder = open_temp_dir();
    // It stands for the running server's port, the database and the cluster.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let check = async |text: &str| {
        let text = format!("listen = '{address}'\n{text}\n{}", cluster("prod", &format!("http://{address}")));
        run(&mut annals(&["serve", "--check", "--config", &write_file(&folder, "annals.toml", &text)]), b"").await
    };
    let text =
        check(&format!("database_url = 'postgres://annals:hunter2@{address}/annals'\nretain = '90d'")).await.ok();
    assert!(text.starts_with("the configuration is valid\n") && !text.contains("hunter2"), "{text}");
    assert_contains(&text, &format!("following       prod at http://{address}\n  retaining       90d\n"));
    check("data_dir = 'data'").await.ok();
    for (text, cause) in [
        ("tls_cert = 'missing.pem'\ntls_key = 'missing.key'", "missing.pem"),
        ("postgres_bin = '.'", "holds no postgres"),
        ("master_key_file = 'missing.key'", "missing.key"),
        ("acl = 'maybe'", "line 3"),
        ("acl\u{a0}= true", "the line has a no-break space"),
    ] {
        assert_contains(&check(&format!("data_dir = 'data'\n{text}")).await.failed(), cause);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
