//! The projection `changes` through rebuilds, prunes and snapshots.

use std::collections::BTreeSet;

use serde_json::json;

use super::play::{Play, config, rows};
use crate::support::*;

async fn tables(database: &TestDatabase) -> String {
    database.until_projected().await;
    database.projected_rows().await
}

#[tokio::test]
async fn the_rows_do_not_depend_on_how_the_log_is_cut_into_rounds() {
    let (source, _database) = Server::fresh().await;
    source.run(&["import", "--source=demo", CAPTURE]).await.ok();
    source.run(&["import", INCIDENT]).await.ok();
    let export = source.run(&["export"]).await.ok();

    let (server, database) = Server::fresh().await;
    for frames in Vec::from_iter(export.lines()).chunks(25) {
        run(&mut server.command(&["import", "-"]), frames.join("\n").as_bytes()).await.ok();
        database.until_projected().await;
    }
    let in_steps = tables(&database).await;
    assert!(in_steps.lines().count() > 1000);
    server.run(&["view", "rebuild", "changes"]).await.ok();
    let rebuilt = tables(&database).await;
    let [in_steps, rebuilt] = [&in_steps, &rebuilt].map(|rows| BTreeSet::from_iter(rows.lines()));
    assert_eq!(in_steps.difference(&rebuilt).next(), None);
    // The request for the rebuild is a version, an intent and a change, and the first of its kind and its source.
    assert_eq!(rebuilt.len(), in_steps.len() + 5);
    assert_eq!(server.get("/v1/status").await.ok()["SetAside"], json!({}));
}

#[tokio::test]
async fn a_change_after_a_prune_and_a_restore_is_still_compared_with_what_was() {
    let mut play = Play::listing(&[config("c", "0"), config("gone", "0")]);
    play.patch("ann", config("c", "1"));
    play.write("Deleted", config("gone", "0"));
    let (server, shelved) = Shelved::start(&[]).await;
    play.send_frames(&server).await;
    play.send_audit(&server).await;
    let head = server.client().status().await.unwrap().head;
    server.complete(&format!("log prune -o through={head}")).await;
    let answer = server.run(&["changes", "--source=prod"]).await;
    assert!(answer.stdout.is_empty() && answer.stderr.contains("pruned"), "{answer:?}");
    let kept = "SELECT label, fields FROM annals.projected_intents WHERE source = 'prod'";
    assert_eq!(
        shelved.database.query(kept).await,
        r#"c|{"data":{"app.toml":"1"},"metadata":{"labels":{},"annotations":{}}}"#
    );

    let snapshot = write_file(&shelved.folder, "a.snap", "");
    server.run(&["snapshot", "save", &snapshot]).await.ok();
    let (restored, _database) = Server::fresh().await;
    restored.run(&["snapshot", "restore", &snapshot]).await.ok();
    play.frames.clear();
    play.wait(60).write("Modified", config("c", "2"));
    for server in [&server, &restored] {
        play.send_frames(server).await;
        assert_eq!(rows(server, "changes --source=prod", &["Summary"]).await, ["app.toml 1 -> 2"]);
    }
}
