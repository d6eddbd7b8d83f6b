//! What a killed or deposed leader leaves in a store is removed, and nothing else is.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;

use super::{archived, fill};
use crate::locations::mock;
use crate::support::*;

fn plant(path: &Path, age: Duration) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::create(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

#[tokio::test]
async fn the_next_leader_aborts_an_upload_that_a_kill_has_left_in_a_bucket() {
    let (endpoint, bucket) = mock().await;
    let proxy = Proxy::before(&endpoint.parse().unwrap()).await;
    let (mut server, shelved) = Shelved::start(&[]).await;
    let endpoint = format!("http://{}", proxy.url.authority());
    server.apply(&s3_profile(&endpoint, "secret").replace("backups", "bucket")).await.ok();
    server.append(noise("large", 12 << 20)).await;
    proxy.set(Fault::FreezeInUpload);
    server.act("snapshot backup -p s3 --detach --name=killed").await;
    until("the first part is in the store", async || proxy.struck() == 1).await;
    server.kill().await;
    let killed = bucket.lock().unwrap().uploads.keys().next().unwrap().clone();

    // The store is away at first, so the note must outlast a failed attempt.
    bucket.lock().unwrap().status = Some(StatusCode::CONFLICT);
    let server = shelved.server(&[]).await;
    server.until_ended("killed").await;
    assert!(bucket.lock().unwrap().uploads.contains_key(&killed));
    bucket.lock().unwrap().status = None;
    until("the upload is aborted", async || bucket.lock().unwrap().uploads.is_empty()).await;
    server.complete("snapshot backup -p s3").await;
    until("no note is left", async || shelved.database.query("TABLE annals.uploads").await.is_empty()).await;
}

#[tokio::test]
async fn old_staged_files_are_removed_from_a_folder() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    server.stop().await;
    let day = Duration::from_hours(24);
    let root = shelved.root();
    for name in ["snapshots/a.snap#1", "deep/er/exports/b.ndjson#2", "archive/other-log/c.parquet#1"] {
        plant(&root.join(name), day);
    }
    // A user's files, and one that another log's server may still be writing.
    let others =
        [("notes#1", day), ("snapshots/a.snap", day), ("snapshots/a.snap#x", day), ("z.snap#1", Duration::ZERO)];
    others.iter().for_each(|(name, age)| plant(&root.join(name), *age));

    let _server = shelved.server(&[]).await;
    until("they are gone", async || files_in(&root).len() <= others.len()).await;
    assert_eq!(files_in(&root), others.map(|(name, _)| root.join(name)));
}

#[tokio::test]
async fn a_staged_file_that_the_log_has_a_note_of_is_removed_whatever_its_name_and_age() {
    let (mut server, shelved) = Shelved::start(&[]).await;
    server.append(noise("large", 12 << 20)).await;
    // An upload to a folder is too quick to be killed on cue. With this, its note stays as a kill would leave it.
    shelved.database.execute("CREATE RULE kept AS ON DELETE TO annals.uploads DO INSTEAD NOTHING").await;
    server.complete("snapshot backup -p disk -o path=own/name").await;
    server.stop().await;
    shelved.database.execute("DROP RULE kept ON annals.uploads").await;
    let folder = shelved.root().join("own");
    ["name#1", "other#1"].iter().for_each(|name| plant(&folder.join(name), Duration::from_secs(1)));

    let _server = shelved.server(&[]).await;
    until("the note is gone", async || shelved.database.query("TABLE annals.uploads").await.is_empty()).await;
    assert_eq!(files_in(&folder), ["name", "other#1"].map(|name| folder.join(name)));
}

#[tokio::test]
async fn a_file_that_a_deposed_leader_has_finished_late_does_not_double_the_archive() {
    let (server, shelved) = Shelved::start(&[]).await;
    fill(&server, 40).await;
    server.complete("log archive -p disk -o through=10").await;
    let late = Vec::from_iter(files_in(&shelved.root()).into_iter().map(|path| (std::fs::read(&path).unwrap(), path)));
    shelved.database.delete_objects_of("ArchivedFile").await;
    late.iter().for_each(|(_, path)| std::fs::remove_file(path).unwrap());
    server.complete("log prune -p disk -o through=15").await;
    late.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
    plant(&late[1].1.with_extension("parquet#1"), Duration::from_secs(1));
    // The same positions of a history that went another way.
    let foreign = late[1].1.with_file_name(format!("{:020}-{:020}-{:016}.parquet", 1, 10, 0));
    plant(&foreign, Duration::ZERO);

    server.complete("log prune -o through=30").await;
    std::fs::remove_file(foreign).unwrap();
    assert_eq!((archived(&shelved, "parquet").len(), files_in(&shelved.root()).len()), (2, 4));
    assert_contains(&server.run(&["verify", shelved.root().to_str().unwrap()]).await.ok(), "Positions 1 to 30 are");
}
