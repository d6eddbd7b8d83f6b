//! `annals erase`: a marker leaves every copy, and the chain still holds.

use std::io::Read;

use serde_json::{Value, json};

use crate::alerts::alert;
use crate::support::log_tables::sql;
use crate::support::*;

const MARKER: &str = "zq-marker-4711";
pub const ERASE: [&str; 5] = ["erase", "--grep", MARKER, "--reason=ticket 7", "--yes"];
/// Does to a row what an erasure does.
pub const BY_HAND: &str = r#"payload = '{ "Erased":"' || encode(sha256(convert_to(payload, 'UTF8')), 'hex') || '" }'"#;

/// A version of a job, of an allocation that has failed, of a Deployment and of a Pod, and a payment. Each has the text
/// wherever a projection would copy it.
fn round(name: &str, number: u64, text: &str) -> String {
    let task = json!({"Name": "t", "Driver": "docker", "Config": {"image": text}});
    let job = json!({"ID": name, "Namespace": "default", "Type": "service", "Status": "running", "Version": number, "JobModifyIndex": number, "Meta": {"owner": text}, "TaskGroups": [{"Name": "g", "Count": 1, "Tasks": [task]}]});
    let ended = json!({"Type": "Driver Failure", "Time": 1_798_174_800_000_000_000 + number, "DisplayMessage": text, "DriverError": text, "FailsTask": true});
    let allocation = json!({"ID": name, "Name": text, "Namespace": "default", "JobID": name, "TaskGroup": "g", "ClientStatus": "failed", "ClientDescription": text, "TaskStates": {"t": {"State": "dead", "Failed": true, "Events": [ended]}}});
    let metadata = |kind: &str| json!({"name": name, "namespace": "shop", "uid": format!("{kind}-{name}"), "resourceVersion": number.to_string(), "generation": number, "labels": {"owner": text}});
    let spec = json!({"containers": [{"name": "app", "image": text}]});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("d"), "spec": {"template": {"spec": spec}}});
    let waiting = json!({"name": "app", "restartCount": number, "lastState": {"terminated": {"reason": text, "exitCode": 1}}, "state": {"waiting": {"reason": "ErrImagePull", "message": text}}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata("p"), "spec": spec, "status": {"phase": "Pending", "containerStatuses": [waiting]}});
    let about = json!({"kind": "Pod", "namespace": "shop", "name": name, "uid": format!("p-{name}")});
    let occurrence = json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata("e"), "involvedObject": about, "type": "Warning", "reason": "Failed", "message": text, "count": number});
    let frames = [
        ("east", "Job", "JobRegistered", "default", json!({"Job": job})),
        ("east", "Allocation", "AllocationUpdated", "default", json!({"Allocation": allocation})),
        ("west", "Deployment", "Modified", "shop", deployment),
        ("west", "Pod", "Modified", "shop", pod),
        ("west", "Event", "Modified", "shop", occurrence),
        ("local", "Payment", "Paid", "", json!({"email": text})),
    ];
    let frame = |(source, topic, kind, namespace, payload)| {
        json!({"Source": source, "Events": [{"Topic": topic, "Type": kind, "Key": name, "Namespace": namespace, "FilterKeys": [name, "uid"], "Payload": payload}]}).to_string()
    };
    frames.map(frame).concat()
}

/// The payloads and the rest of each archived row.
fn archived(shelved: &Shelved) -> String {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    let read = |path: std::path::PathBuf| match path.extension().is_some_and(|it| it == "parquet") {
        true => {
            let file = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
            file.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect()
        }
        false => std::fs::read_to_string(path).unwrap(),
    };
    files_in(&shelved.root()).into_iter().map(read).collect()
}

async fn snapshot(server: &Server, shelved: &Shelved) -> (String, String) {
    let (path, mut bytes) = (write_file(&shelved.folder, "new.snap", ""), Vec::new());
    server.run(&["snapshot", "save", &path]).await.ok();
    zstd::Decoder::new(std::fs::File::open(&path).unwrap()).unwrap().read_to_end(&mut bytes).unwrap();
    (path, String::from_utf8_lossy(&bytes).into_owned())
}

async fn answers(server: &Server) -> String {
    let mut all = server.run(&["export"]).await.ok();
    let mut routes =
        Vec::from(["changes?all=true", "problems", "lanes", "timeline", "alerts", "diff?from=0s"].map(str::to_owned));
    for (topic, name) in ["Job", "Allocation", "Deployment", "Pod", "Payment"]
        .into_iter()
        .flat_map(|topic| ["kept", "archived", "hot"].map(|name| (topic, name)))
    {
        routes.extend(["state", "history", "describe", "why"].map(|route| format!("{route}?topic={topic}&key={name}")));
    }
    routes.extend(
        ["kubernetes/west/now/api/v1/pods", "kubernetes/west/now/api/v1/events", "jobs?region=east"].map(str::to_owned),
    );
    for route in routes {
        let answer = server.get(&format!("/v1/{route}")).await;
        assert!(answer.status < 500, "{route}: {}", answer.text());
        all += answer.text();
    }
    all
}

#[track_caller]
fn assert_clean(what: &str, text: &str) {
    let found = text.find(MARKER).map(|at| &text[text.floor_char_boundary(at.saturating_sub(400))..at]);
    assert_eq!(found, None, "{what} has the marker");
}

/// Fills a log with the marker in kept, archived and hot events, and gives the flag of a checkpoint.
pub async fn marked(arguments: &[&str]) -> (Server, Shelved, String) {
    let (server, shelved) = Shelved::start(arguments).await;
    let view = json!({"apiVersion": "annals/v1", "kind": "View", "metadata": {"name": "payments"}, "spec": {"query": "topic=Payment", "columns": [{"name": "email", "type": "text", "path": "Payload.email"}]}});
    server.apply(&view.to_string()).await.ok();
    let through = position(&server.append(round("kept", 1, "clean") + &round("kept", 2, MARKER)).await);
    server.complete(&format!("log prune -o through={through}")).await;
    let through = position(
        &server
            .append(round("archived", 1, "clean") + &round("archived", 2, MARKER) + &round("archived", 3, "after"))
            .await,
    );
    server.complete(&format!("log prune -p disk -o through={through}")).await;
    server.apply(&alert("paid", json!({"query": "topic=Payment", "within": "1h"}))).await.ok();
    server.append(round("hot", 1, MARKER) + &round("hot", 2, "after") + &round("other", 1, "clean")).await;
    until("it fires", async || !crate::alerts::notices(&server).await.is_empty()).await;
    shelved.database.until_projected().await;
    let checkpoint =
        format!("--checkpoint={}", write_file(&shelved.folder, "checkpoint", &server.run(&["checkpoint"]).await.ok()));
    (server, shelved, checkpoint)
}

async fn check_erasure(arguments: &[&str]) -> (Server, Shelved) {
    let (mut server, shelved, checkpoint) = marked(arguments).await;
    let (database, before) = (&shelved.database, frames(&server.run(&["export"]).await.ok()));
    let copies =
        [database.dump().await, archived(&shelved), snapshot(&server, &shelved).await.1, answers(&server).await];
    assert!(copies.iter().all(|copy| copy.contains(MARKER)));
    assert_contains(&server.run(&ERASE[..3]).await.ok(), "To erase 19 payloads for good");

    // The rows and the files are done, and the projections are not.
    let rewritten = "SELECT count(*) FROM annals.events WHERE type = 'FileRewritten'";
    let lock = database.lock_projected("jobs").await;
    let asked = server.post(&format!("/v1/erasures?q={MARKER}&reason=ticket+7"), "").await.ok();
    until("the files are rewritten", async || database.query(rewritten).await == "1").await;
    server.kill().await;
    drop(lock);
    assert!(asked["Matches"] == 19 && database.dump().await.contains(MARKER));
    let server = shelved.server(arguments).await;
    until("it is finished", async || server.get("/v1/erasures").await.ok()["IDs"] == json!([])).await;

    let (saved, snapshot) = snapshot(&server, &shelved).await;
    let copies = [database.dump().await, archived(&shelved), snapshot, answers(&server).await, server.log()];
    ["the dump", "the archive", "the snapshot", "an answer", "the log"]
        .iter()
        .zip(copies)
        .for_each(|(what, text)| assert_clean(what, &text));
    let export = server.run(&["export"]).await.ok();
    for (mut before, after) in before.into_iter().zip(frames(&export)) {
        if before.to_string().contains(MARKER) {
            let digest = &events(&after)[0]["Erased"];
            assert_eq!(digest.as_str().unwrap().len(), 64);
            (before["Events"][0]["Payload"], before["Events"][0]["Erased"]) = (Value::Null, digest.clone());
        }
        assert_eq!(before, after);
    }
    assert_eq!(database.query("SELECT email FROM views.payments WHERE key = 'other'").await, "clean");
    assert_eq!(server.get("/v1/state?topic=Job&key=hot").await.ok()["Objects"][0]["Object"]["Meta"]["owner"], "after");
    assert_contains(server.get("/v1/state?topic=Job&key=kept").await.text(), r#""Code":"erased""#);
    assert_contains(&server.run(&["verify", &checkpoint]).await.ok(), "ticket 7");
    let (archive, export) = (shelved.root().display().to_string(), write_file(&shelved.folder, "export", &export));
    for files in [&[&*archive, &saved][..], &[&export]] {
        run(annals(&["verify", "--addr=http://127.0.0.1:1", &checkpoint]).args(files), b"").await.ok();
    }
    assert_contains(&server.run(&ERASE).await.ok(), "no such payload");
    (server, shelved)
}

#[tokio::test]
async fn a_marker_leaves_every_copy_although_the_leader_is_killed() {
    let (server, shelved) = check_erasure(&[]).await;
    let described = server.run(&["describe", "pod", "kept"]).await;
    assert_contains(&described.stdout, "its payload was erased");
    assert_contains(&described.stderr, "was erased");
    for projection in ["history", "changes", "packs", "nomad", "kubernetes"] {
        server.run(&["view", "rebuild", projection, "--force"]).await.ok();
    }
    assert_clean("the rebuilt dump", &shelved.database.dump().await);
    assert_eq!(
        server.get("/v1/status").await.ok()["SetAside"],
        json!({"changes": 10, "history": 13, "kubernetes": 6, "nomad": 4})
    );
    assert_contains(&server.run(&["problems"]).await.stderr, "has set events aside");
}

#[tokio::test]
async fn a_marker_leaves_the_views_that_outlive_its_rows() {
    check_erasure(&["--retain-views=1y"]).await;
}

#[tokio::test]
async fn after_a_restore_the_same_command_erases_again() {
    let (mut server, shelved, checkpoint) = marked(&[]).await;
    server.run(&["delete", "Alert/paid"]).await.ok();
    let (earlier, _) = snapshot(&server, &shelved).await;
    server.run(&ERASE).await.ok();
    server.stop().await;
    let database = TestDatabase::new().await;
    let restored = shelved.server_on(&database, &[]).await;
    restored.run(&["snapshot", "restore", &earlier]).await.ok();
    assert_contains(&restored.run(&["verify"]).await.failed(), ".parquet");
    assert_contains(&restored.run(&ERASE).await.ok(), "Erased 19 payloads");
    assert_clean("the restored log", &(database.dump().await + &archived(&shelved)));
    restored.run(&["verify", &checkpoint]).await.ok();
}

#[tokio::test]
async fn only_an_erasure_accounts_for_a_missing_payload() {
    let (server, database) = Server::fresh().await;
    let imitation = format!(r#"{{"Topic":"T","Key":"imitation","Payload":{{ "Erased":"{}" }}}}"#, "0".repeat(64));
    server.append(round("a", 1, MARKER) + &round("b", 1, "clean") + &imitation).await;
    assert_eq!(events(&server.replay("topic=T").await[0])[0].get("Erased"), None);
    assert_contains(&server.run(&["erase", "--reason=all", "--yes"]).await.failed(), "give a filter");
    assert_contains(&server.run(&["erase", "--topic=*", "--namespace=*"]).await.failed(), "give a filter");
    assert_contains(&server.run(&["erase", "--namespace=shop"]).await.ok(), "To erase 6 payloads");
    assert_contains(&server.run(&["erase", "--topic=Job", "--yes"]).await.failed(), "--reason");
    let mut tail = server.stream("topic=Payment").await;
    assert_contains(&tail.frames(1).await[0].to_string(), MARKER);
    assert_contains(&server.run(&ERASE).await.ok(), "Erased 6 payloads");
    // The feed had it too.
    assert_clean("a new tail", &server.stream("topic=Payment").await.frames(1).await[0].to_string());
    assert_contains(&server.run(&["replay", "--topic=Payment"]).await.ok(), "(erased)");
    server.run(&["verify"]).await.ok();

    // An export can be imported, and a producer cannot claim an erasure that way.
    let (export, (copy, _database)) = (server.run(&["export", "--source=local"]).await.ok(), Server::fresh().await);
    run(&mut copy.command(&["import", "-"]), export.as_bytes()).await.ok();
    assert!(export.contains(r#"null,"Erased""#) && !copy.run(&["export"]).await.ok().contains(r#"null,"Erased""#));

    database.tamper(&sql::update(BY_HAND, "position = 12")).await;
    assert_contains(&server.run(&["verify"]).await.failed(), "position 12");
    database.tamper(&sql::update("payload = 'null'", "position = 11")).await;
    assert_contains(&server.run(&["verify"]).await.failed(), "position 11");
}

#[tokio::test]
async fn what_annals_itself_needs_is_not_erased() {
    let (server, _shelved) = Shelved::start(&[]).await;
    let map = |value| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": value}}).to_string()
    };
    server.apply(&map(MARKER)).await.ok();
    assert_contains(&server.run(&ERASE).await.stderr, "1 matching payload cannot be erased");
    server.apply(&map("clean")).await.ok();
    assert_contains(&server.run(&ERASE).await.ok(), "Erased 1 payload");
    assert_clean(
        "its history",
        &(server.run(&["history", "ConfigMap/c"]).await.ok() + &server.run(&["changes"]).await.ok()),
    );
    assert_contains(
        &server.run(&["erase", "--topic=Erasure", "--reason=hide", "--yes"]).await.stderr,
        "cannot be erased",
    );
    server.run(&["verify"]).await.ok();
}
