//! The private Postgres of a server that is given no database.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::{Signal, kill_process};
use tokio::process::Command;

use crate::support::*;

fn serve(data_dir: &Path) -> Command {
    annals(&["serve", "--listen=127.0.0.1:0", "--data-dir", data_dir.to_str().unwrap()])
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
    let unmade = home.path().join("unmade");
    let mut same_port = annals(&["serve", &server.listen(), "--data-dir", unmade.to_str().unwrap()]);
    assert_contains(&run(&mut same_port, b"").await.failed(), "give another address with --listen");
    assert!(!unmade.exists());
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
async fn a_postgres_left_running_is_stopped_but_one_started_by_hand_is_not() {
    let mut cluster = OwnCluster::start().await;
    cluster.stop();
    let data = cluster.data();
    let (home, data_dir) = (data.parent().unwrap(), data.ancestors().nth(2).unwrap());

    let mut by_hand = cluster.run_by_hand(&["-h", "", "-k", data.to_str().unwrap()]).await;
    let pid = OwnCluster::pid_in(data_dir);
    assert_contains(&run(&mut serve(data_dir), b"").await.failed(), "\"postmaster.pid\" already exists");
    assert_eq!(OwnCluster::pid_in(data_dir), pid);
    kill_process(pid.unwrap(), Signal::INT).unwrap();
    assert!(by_hand.wait().await.unwrap().success());

    let mut leftover = cluster.run_by_hand(&["-h", "", "-k", home.to_str().unwrap()]).await;
    let mut server = Server::start(&mut serve(data_dir)).await;
    assert!(leftover.wait().await.unwrap().success());
    server.stop().await;

    // After a reboot, the id in an old lock file can be that of any process.
    let mut bystander = cluster.as_owner("sleep").arg("600").spawn().unwrap();
    fs::write(data.join("postmaster.pid"), format!("{}\n", bystander.id().unwrap())).unwrap();
    Server::start(&mut serve(data_dir)).await.stop().await;
    assert_eq!(bystander.try_wait().unwrap(), None);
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

    let used = open_temp_dir();
    fs::create_dir_all(used.path().join("postgres/notes")).unwrap();
    let mode = || fs::metadata(used.path().join("postgres")).unwrap().mode();
    let before = mode();
    assert_contains(
        &run(&mut serve(used.path()), b"").await.failed(),
        "postgres/notes is no part of a whole annals database",
    );
    assert_eq!(mode(), before);

    let empty = open_temp_dir();
    let error = run(serve(empty.path()).arg("--postgres-bin").arg(empty.path()), b"").await.failed();
    assert_contains(&error, "install it (apt install postgresql");
}
