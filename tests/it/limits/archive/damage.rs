//! Damage ends a read with the file's name. It is never taken for a store that is away, or for a bad request.

use serde_json::{Value, json};

use super::{archived, fails, fill, name_of};
use crate::locations::mock;
use crate::support::*;

/// Gives what is left of a file, if anything.
type Damage = fn(&[u8]) -> Option<Vec<u8>>;

const DAMAGES: [(Damage, &str); 6] = [
    (|bytes| Some(bytes[..bytes.len() / 2].to_vec()), "cut short"),
    (|bytes| Some(bytes[..bytes.len() - 1].to_vec()), "cut short"),
    (|_| Some(Vec::new()), "cut short"),
    (|bytes| Some([bytes, b"more"].concat()), "too long"),
    (|bytes| Some(vec![0; bytes.len()]), "is damaged"),
    (|_| None, "no such file"),
];

#[tokio::test]
async fn a_damaged_file_ends_verify_and_replay_with_its_name() {
    let (server, shelved) = Shelved::start(&[]).await;
    fill(&server, 30).await;
    server.complete("log prune -p disk -o through=10").await;
    server.complete("log prune -o through=20").await;
    let file = &archived(&shelved, "parquet")[1];
    let whole = std::fs::read(file).unwrap();
    let root = shelved.root().display().to_string();
    for (damage, cause) in DAMAGES {
        // What the server has cached of the whole file must not hide the damage.
        std::fs::write(file, &whole).unwrap();
        server.run(&["verify"]).await.ok();
        damage(&whole).map_or_else(|| std::fs::remove_file(file), |bytes| std::fs::write(file, bytes)).unwrap();
        for command in [&["verify"][..], &["replay"], &["export"], &["verify", &root]] {
            let message = fails(&server, command).await;
            assert_contains(&message, name_of(file));
            assert_contains(&message, cause);
            assert!(!message.contains("trying again"), "{message}");
        }
    }
}

#[tokio::test]
async fn a_read_from_the_middle_of_a_file_that_is_cut_short_is_not_tried_again() {
    let (endpoint, bucket) = mock().await;
    let (server, shelved) = Shelved::start(&[]).await;
    server.apply(&s3_profile(&endpoint, "secret").replace("backups", "bucket")).await.ok();
    fill(&server, 30).await;
    server.complete("log prune -p disk -o through=10").await;
    server.complete("log prune -p s3 -o through=20").await;
    let file = &archived(&shelved, "parquet")[0];
    let on_disk = std::fs::read(file).unwrap();
    let (key, in_bucket) = bucket.lock().unwrap().files.pop_last().unwrap();
    for (damage, _) in DAMAGES[..3].iter().rev() {
        std::fs::write(file, damage(&on_disk).unwrap()).unwrap();
        bucket.lock().unwrap().files.insert(key.clone(), damage(&in_bucket).unwrap());
        for (after, name) in [(5, name_of(file)), (15, key.rsplit('/').next().unwrap())] {
            let answer = server.get(&format!("/v1/events?after={after}")).await;
            answer.refused(500, name);
            answer.refused(500, "cut short");
        }
    }
}

/// A change of a manifest that is still JSON, and one that is not.
fn bad_manifests(whole: &str) -> Vec<String> {
    let with = |field: &str, value: Value| {
        let mut manifest: Value = serde_json::from_str(whole).unwrap();
        *manifest.pointer_mut(field).unwrap() = value;
        manifest.to_string()
    };
    vec![
        String::new(),
        whole[..whole.len() / 2].to_owned(),
        "{}".to_owned(),
        with("/Format", json!(99)),
        with("/Bytes", json!(7)),
        with("/Groups", json!([])),
        with("/After/Position", json!(u64::MAX)),
        with("/Groups/0/Last/Position", json!(15)),
        with("/Groups/0/Last/Hash", json!("0".repeat(64))),
        with("/Groups/0/Extent/Offset", json!(u64::MAX)),
        with("/Groups/0/Extent/Length", json!(0)),
        with("/Tail/Length", json!(1_u64 << 40)),
    ]
}

#[tokio::test]
async fn a_bad_manifest_ends_verify_with_its_name() {
    let (server, shelved) = Shelved::start(&[]).await;
    fill(&server, 30).await;
    server.complete("log prune -p disk -o through=10").await;
    let file = &archived(&shelved, "json")[0];
    let whole = std::fs::read_to_string(file).unwrap();
    let root = shelved.root().display().to_string();
    let wrong_count = whole.replace(r#""Events":10"#, r#""Events":9"#);
    for manifest in bad_manifests(&whole).into_iter().chain([wrong_count]) {
        std::fs::write(file, &manifest).unwrap();
        assert_contains(&fails(&server, &["verify", &root]).await, name_of(file).trim_end_matches("json"));
    }
    std::fs::remove_file(file).unwrap();
    assert_contains(&fails(&server, &["verify", &root]).await, name_of(file));
}

#[tokio::test]
async fn a_damaged_list_of_files_is_no_fault_of_the_request() {
    let (server, shelved) = Shelved::start(&[]).await;
    fill(&server, 30).await;
    server.complete("log prune -p disk -o through=10").await;
    let whole = std::fs::read_to_string(&archived(&shelved, "json")[0]).unwrap();
    for manifest in bad_manifests(&whole) {
        shelved
            .database
            .execute(&format!("UPDATE annals.objects SET value = '{manifest}' WHERE kind = 'ArchivedFile'"))
            .await;
        server.get("/v1/events?after=5").await.refused(500, "-00000000000000000010-");
        assert_contains(&fails(&server, &["verify"]).await, "-00000000000000000010-");
    }
    shelved.database.delete_objects_of("ArchivedFile").await;
    server.get("/v1/events?after=5").await.refused(500, "the list of archived files is damaged");
}
