//! What a prune refuses, and what it asks of Postgres.

use super::{archived, fill, name_of};
use crate::support::log_tables::sql;
use crate::support::*;

#[tokio::test]
async fn nothing_is_pruned_while_the_folder_is_not_mounted() {
    let (server, shelved) = Shelved::start(&[]).await;
    fill(&server, 40).await;
    server.complete("log prune -p disk -o through=10").await;
    server.complete("log archive -o through=20").await;
    let newest = archived(&shelved, "parquet").pop().unwrap();
    let disk = shelved.folder.path().join("disk");
    std::fs::rename(shelved.root(), &disk).unwrap();
    std::fs::create_dir(shelved.root()).unwrap();

    // The last has nothing to write, and would leave those batches only in a file that is not there.
    for words in ["log prune -o through=30", "log archive -p disk", "log prune -o through=15"] {
        assert_contains(&server.fail(words).await, name_of(&newest));
    }
    assert_eq!(server.floor().await, 10);
    assert_eq!(std::fs::read_dir(shelved.root()).unwrap().count(), 0);

    std::fs::rename(&disk, shelved.root()).unwrap();
    server.complete("log prune -o through=30").await;
    assert_contains(&server.run(&["verify", shelved.root().to_str().unwrap()]).await.ok(), "Positions 1 to 30 are");
}

#[tokio::test]
async fn an_archive_whose_newest_file_is_lost_goes_on_under_another_profile() {
    let (server, shelved) = Shelved::start(&[]).await;
    fill(&server, 40).await;
    server.complete("log prune -p disk -o through=10").await;
    std::fs::remove_file(&archived(&shelved, "parquet")[0]).unwrap();
    assert_contains(&server.fail("log prune -o through=20").await, "a Profile of another name");
    let other = "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: other}, location: {type: file}}";
    server.apply(other).await.ok();
    server.complete("log prune -p other -o through=20").await;
    assert_eq!(server.replay("topic=Test&after=10").await.len(), 31);
}

#[tokio::test]
async fn a_prune_begins_its_transaction_once() {
    let cluster = OwnCluster::start().await;
    let server = Server::on(&cluster.database.url, &[]).await;
    fill(&server, 20).await;
    server.complete("log prune -o through=10").await;
    let warnings = || {
        let log = std::fs::read_to_string(cluster.data().with_file_name("postgres.log")).unwrap();
        log.matches("already a transaction in progress").count()
    };
    assert_eq!(warnings(), 0);
    // Postgres does log a second BEGIN.
    cluster.database.execute("BEGIN; BEGIN; COMMIT").await;
    assert_eq!(warnings(), 1);
}

#[tokio::test]
async fn a_full_partition_keeps_its_pruned_rows_out_of_sight_until_it_is_dropped() {
    let (server, database) = Server::fresh().await;
    server.append(event("first")).await;
    database.until_projected().await;
    drop(server);
    // As if the log had long been running.
    database.tamper(&format!("{}; {}", sql::move_batch(1, 99_900), sql::set_floor(99_899))).await;
    database.execute("UPDATE annals.projections SET (position, hash) = (SELECT position, hash FROM annals.log)").await;
    let server = Server::on(&database.url, &[]).await;
    fill(&server, 110).await;

    server.complete("log prune -o through=99950").await;
    // A new leader cleans up at its start, so a vacuum that follows this comes after the prune.
    drop(server);
    let vacuums = "SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'kept'";
    let before = database.query(vacuums).await;
    let server = Server::on(&database.url, &[]).await;
    let has_cleaned = async || database.query(vacuums).await != before || !database.has_rows_below_floor().await;
    until("the cleanup has run", has_cleaned).await;
    assert_eq!(database.rows_by_partition().await.lines().next(), Some("log_1|101"));
    assert_eq!(database.query("SELECT min(position) FROM annals.events").await, "99951");
    assert_eq!(position(&server.replay("").await[0]), 99_951);
    for query in ["after=99949", "index=20", "until_index=20"] {
        server.get(&format!("/v1/events?source=local&{query}")).await.refused(410, "below retention");
    }

    server.complete("log prune -o through=100000").await;
    until("it is dropped", async || !database.has_partition(1).await).await;
}
