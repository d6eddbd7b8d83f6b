//! What each release stored opens whole, and what it offered is still there. `scripts/record-release` makes the
//! folders, which never change.

#[macro_use]
mod items;

mod commands;
mod interface;
mod library;
mod openapi;

use std::path::{Path, PathBuf};

use annals::Batch;
use reqwest::Method;
use serde_json::Value;

use crate::support::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/releases");
const ODD: &str = r#"{"Topic":"Odd","Payload":{"z":1.50,"a":[18446744073709551616,"\u0000\ud800"]}}"#;

/// Parts of recorded answers that were wrong, and what of them still holds: the times of a revert and of a scale.
const CORRECTED: [(&str, &str); 2] = [
    (
        r#""time": "2026-12-25T05:27:41.292718+00:00", "job_id": "api", "source": "nomad", "version": 2"#,
        r#""version": 2"#,
    ),
    (
        r#""time": "2026-12-25T05:27:59.643801+00:00", "job_id": "web", "source": "nomad", "version": 3"#,
        r#""version": 3"#,
    ),
];

struct Release(PathBuf);

impl Release {
    fn all() -> Vec<Self> {
        let folders = Path::new(FOLDER).read_dir().unwrap();
        let releases: Vec<_> = folders.map(|folder| Self(folder.unwrap().path())).collect();
        assert!(!releases.is_empty());
        releases
    }

    fn named(name: &str) -> Self {
        Self(Path::new(FOLDER).join(name))
    }

    fn name(&self) -> &str {
        self.0.file_name().unwrap().to_str().unwrap()
    }

    fn path(&self, name: &str) -> String {
        self.0.join(name).to_str().unwrap().to_owned()
    }

    async fn check(&self, database: &TestDatabase) {
        let (key, files) = (self.path("master.key"), self.path("files"));
        let flags = ["--acl", "--no-upkeep", "--master-key-file", &key, "--file-root", &files];
        let mut server = Server::on(&database.url, &flags).await;
        server.token = std::fs::read_to_string(self.path("token")).unwrap().trim().to_owned();

        // The first of these are in the archive.
        let (then, now) =
            (batches(&gunzip(&self.path("export.ndjson.gz"))), batches(&server.run(&["export"]).await.ok()));
        assert!(then[0].position == 1 && now.starts_with(&then));
        server.run(&["verify", "--checkpoint", &self.path("checkpoint.json")]).await.ok();

        database.until_projected().await;
        for line in gunzip(&self.path("answers.tsv.gz")).lines() {
            let (question, then) = line.split_once('\t').unwrap();
            let then = CORRECTED.iter().fold(then.to_owned(), |then, (wrong, rest)| then.replace(wrong, rest));
            let now = match question.starts_with('/') {
                true => server.get(question).await.ok(),
                false => database.query(question).await.parse().unwrap(),
            };
            assert!(keeps(&now, &then.parse().unwrap()), "{question}: {now}");
        }
        assert_eq!(server.get("/v1/consumers/audit").await.ok()["Position"], 200);

        let retry = server.request(Method::POST, "/v1/events").header("Idempotency-Key", "once").body(ODD);
        assert_eq!(Answer::of(retry).await.header("idempotent-replayed"), Some("true"));
        // Of all these requests, only those for sealed values write.
        let later = batches(&server.run(&["export"]).await.ok());
        assert!(later[now.len()..].iter().flat_map(|batch| &batch.events).all(|event| event.topic == "Reveal"));
        let next = server.post("/v1/events?source=rebuilt", event("next")).await.ok();
        assert_eq!((&next["Index"], position(&next)), (&3.into(), later.len() as u64 + 1));
    }
}

fn batches(export: &str) -> Vec<Batch> {
    export.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A later release may add fields, and give rows in another order.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && then.iter().all(|then| now.iter().any(|now| keeps(now, then)))
        }
        _ => now == then,
    }
}

#[tokio::test]
async fn the_database_of_each_release_opens_whole() {
    for release in Release::all() {
        let database = TestDatabase::new().await;
        database.execute(&gunzip(&release.path("database.sql.gz"))).await;
        release.check(&database).await;
    }
}

#[tokio::test]
async fn the_snapshot_of_each_release_restores_whole() {
    for release in Release::all() {
        let database = TestDatabase::new().await;
        let restore = ["snapshot", "restore", &release.path("log.snap"), "--database-url", database.url.as_str()];
        run(&mut annals(&restore), b"").await.ok();
        release.check(&database).await;
    }
}
