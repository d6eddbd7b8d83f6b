//! The private Postgres of a server that is given no database.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

use annals::internal::Installation;
use rustix::process::{Signal, kill_process};
use tokio::process::Command;

use crate::support::*;

fn serve(data_dir: &Path) -> Command {
    annals(&["serve", "--data-dir", data_dir.to_str().unwrap()])
}

/// Connects as the banner says that psql can.
fn database(server: &Server) -> TestDatabase {
    let socket = server.banner.split("-h '").nth(1).unwrap().split("'\n").next().unwrap();
    TestDatabase::at(format!("postgres://annals@localhost/annals?host={socket}").parse().unwrap())
}

#[tokio::test]
async fn it_is_private_and_durable_and_stops_with_the_server() {
    let home = open_temp_dir();
    let data_dir = home.path().join(".local/share/annals");
    let mut server =
        Server::start(annals(&["serve"]).env("HOME", home.path()).env("PGSSLMODE", "require").env("PGPORT", "1")).await;
    assert_contains(&server.banner, &format!("data directory  {}\n", data_dir.display()));
    server.append(event("a")).await;
    let settings = "SELECT current_setting('fsync'), current_setting('listen_addresses'), count(*) FROM annals.events";
    assert_eq!(database(&server).query(settings).await, "on||1");
    for path in ["postgres", "postgres/.s.PGSQL.5432"] {
        assert_eq!(fs::metadata(data_dir.join(path)).unwrap().mode() & 0o777, 0o700);
    }

    assert_contains(&run(&mut serve(&data_dir), b"").await.failed(), "is in use by another annals server");
    server.append(event("b")).await;
    server.stop().await;
    assert_eq!(OwnCluster::pid_in(&data_dir), None);

    let mut server = Server::start(&mut serve(&data_dir)).await;
    assert_eq!(keys(&server.replay("").await), ["a", "b"]);
    server.stop().await;
}

#[tokio::test]
async fn it_recovers_from_kills_under_a_long_and_private_path() {
    let home = open_temp_dir();
    fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
    let data_dir = home.path().join("a long, \"odd\" name ".repeat(8));
    let kill_postgres = || kill_process(OwnCluster::pid_in(&data_dir).unwrap(), Signal::KILL).unwrap();

    let mut server = Server::start(&mut serve(&data_dir)).await;
    server.append(event("annals killed")).await;
    server.kill().await;

    let mut server = Server::start(&mut serve(&data_dir)).await;
    server.append(event("both killed")).await;
    kill_postgres();
    server.kill().await;

    let mut server = Server::start(&mut serve(&data_dir)).await;
    server.append(event("Postgres killed")).await;
    kill_postgres();
    server.until_health(503).await;
    server.until_health(200).await;
    assert_eq!(keys(&server.replay("").await), ["annals killed", "both killed", "Postgres killed"]);
    assert_eq!(database(&server).query("SELECT count(*) FROM annals.events").await, "3");
    server.stop().await;
}

#[tokio::test]
async fn a_postgres_left_running_is_stopped_first() {
    let mut cluster = OwnCluster::start().await;
    cluster.stop();
    let (data, program) = (cluster.data(), Installation::find(None, None).unwrap().program("postgres"));
    let (owner, socket) = (fs::metadata(&data).unwrap(), data.parent().unwrap());
    let mut command = std::process::Command::new(program);
    command
        .arg("-D")
        .arg(&data)
        .arg("-k")
        .arg(socket)
        .args(["-h", ""])
        .uid(owner.uid())
        .gid(owner.gid())
        .current_dir("/");
    let mut leftover = Command::from(command).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    until("the leftover listens", async || socket.join(".s.PGSQL.5432").exists()).await;

    let mut server = Server::start(&mut serve(socket.parent().unwrap())).await;
    assert!(leftover.wait().await.unwrap().success());
    server.append(event("a")).await;
    server.stop().await;
}

#[tokio::test]
async fn a_missing_or_broken_postgres_is_explained() {
    let mut cluster = OwnCluster::start().await;
    cluster.stop();
    let data = cluster.data();
    let data_dir = data.ancestors().nth(2).unwrap();

    fs::write(data.join("postgresql.auto.conf"), "no_such_setting = 1").unwrap();
    let error = run(&mut serve(data_dir), b"").await.failed();
    assert!(error.contains("Postgres did not start") && error.contains("no_such_setting"), "{error}");

    fs::write(data.join("PG_VERSION"), "99\n").unwrap();
    assert_contains(&run(&mut serve(data_dir), b"").await.failed(), "made by Postgres 99, which alone can open it");

    let empty = open_temp_dir();
    let error = run(serve(empty.path()).arg("--postgres-bin").arg(empty.path()), b"").await.failed();
    assert_contains(&error, "install it (apt install postgresql");
}
