//! Declarative resources, through the library and over HTTP.

use annals::{ChangeKind, Client, ErrorKind, Moment, Outcome, Phase, Resource, ResourceId};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

async fn apply(client: &Client, resource: Resource) -> annals::Result<annals::Applied> {
    client.applier().apply(resource).run().await
}

async fn data(client: &Client, name: &str) -> Value {
    let stored = client.resource(config_map(name, json!({})).id()).await.unwrap();
    stored.map_or(Value::Null, |it| it.parse::<Value>().unwrap()["data"].take())
}

fn outcomes(applied: &annals::Applied) -> Vec<(&str, Outcome)> {
    applied.results.iter().map(|effect| (effect.id.name(), effect.outcome)).collect()
}

#[tokio::test]
async fn an_apply_is_a_merge_patch_whose_every_version_is_in_the_log() {
    let (server, _database) = Server::fresh().await;
    let client = server.client();
    // The number is what the server's own placeholder for an index is.
    let first =
        config_map("a", json!({"kept": "1", "gone": "2", "list": [1, 2], "resourceVersion": u64::MAX.to_string()}));
    let id = first.id().clone();
    let created = apply(&client, first.clone()).await.unwrap();
    assert_eq!(outcomes(&created), [("a", Outcome::Created)]);
    assert_eq!(created.results[0].resource, client.resource(&id).await.unwrap());

    let patch = config_map("a", json!({"gone": null, "list": [3], "resourceVersion": null}));
    assert_eq!(
        outcomes(&apply(&client, patch.clone().with_version(Some("1"))).await.unwrap()),
        [("a", Outcome::Modified)]
    );
    assert_eq!(data(&client, "a").await, json!({"kept": "1", "list": [3]}));
    assert_eq!(outcomes(&apply(&client, patch.clone()).await.unwrap()), [("a", Outcome::Unchanged)]);
    let stale = patch.with_version(Some("1"));
    server
        .post("/v1/resources", json!(stale).to_string())
        .await
        .refused(409, r#"is \"1\", and the stored one is \"2\""#);
    server.delete("/v1/resources/default/ConfigMap/a?version=1").await.refused(409, "resourceVersion");
    assert_eq!(client.describe(&id).await.unwrap().status.status, Phase::Active);
    for outcome in ["deleted", "absent"] {
        assert_eq!(server.delete("/v1/resources/default/ConfigMap/a").await.ok()["Results"][0]["Outcome"], outcome);
    }
    server.get("/v1/resources/default/ConfigMap/a").await.refused(404, "ConfigMap default/a: does not exist");
    assert_contains(&apply(&client, stale).await.unwrap_err().to_string(), "the resource does not exist");

    let history: Vec<_> = client.resource_history(&id).try_collect().await.unwrap();
    let steps: Vec<_> = history.iter().map(|it| (it.change, it.position, it.resource.version().unwrap())).collect();
    assert_eq!(steps, [(ChangeKind::Added, 1, "1"), (ChangeKind::Modified, 2, "2"), (ChangeKind::Deleted, 3, "3")]);
    assert_eq!(Some(&history[0].resource), created.results[0].resource.as_ref());
    assert_eq!(client.resource_at(&id, Moment::Position(2)).await.unwrap().as_ref(), Some(&history[1].resource));
    assert_eq!(client.resource_at(&id, Moment::Position(3)).await.unwrap(), None);
    for query in ["at=1", "version=1"] {
        assert_eq!(
            server.get(&format!("/v1/resources/default/ConfigMap/a?{query}")).await.ok(),
            json!(history[0].resource)
        );
    }
    let described = client.describe(&id).await.unwrap();
    let reasons: Vec<_> = described.events.iter().map(|event| event.reason.as_str()).collect();
    assert_eq!((described.status.status, reasons), (Phase::Terminated, vec!["Added", "Modified", "Deleted"]));
}

#[tokio::test]
async fn an_apply_whose_last_object_conflicts_changes_nothing_and_logs_nothing() {
    let (server, database) = Server::fresh().await;
    let client = server.client();
    let all =
        |value: &'static str| (0..20).map(move |number| config_map(&format!("c{number:02}"), json!({"v": value})));
    client.applier().apply_set([], all("old").skip(10)).run().await.unwrap();
    let state = async || (database.log_rows().await, database.dump_objects().await);
    let before = state().await;

    let stale = all("new").enumerate().map(|(number, it)| it.with_version((number == 19).then_some("7")));
    let applier = client.applier().apply_set([], stale);
    let error = applier.run().await.unwrap_err();
    assert_eq!((error.kind(), error.operation()), (ErrorKind::Conflict, Some(19)));
    assert_eq!(state().await, before);
    assert_eq!(applier.clone().no_rollback().dry_run().run().await.unwrap().results.len(), 19);
    assert_eq!(state().await, before);

    let partial = applier.no_rollback().run().await.unwrap();
    assert_eq!((partial.results.len(), partial.failure), (19, Some(error)));
    assert_eq!([data(&client, "c18").await, data(&client, "c19").await], [json!({"v": "new"}), json!({"v": "old"})]);
    let frames = server.replay("after=1").await;
    assert_eq!((frames.len(), events(&frames[0]).len(), &frames[0]["System"]), (1, 19, &json!(true)));
}

#[tokio::test]
async fn concurrent_applies_through_two_servers_never_interleave() {
    let (one, database) = Server::fresh().await;
    let two = Server::on(&database.url, &[]).await;
    let write = async |writer: usize| {
        let client = [&one, &two][writer % 2].client();
        for round in 0..10 {
            let patch = json!({"last": format!("{writer}.{round}"), format!("of-{writer}"): round});
            let mut all: Vec<_> = (0..20).map(|number| config_map(&format!("c{number}"), patch.clone())).collect();
            fastrand::Rng::with_seed(writer as u64).shuffle(&mut all);
            client.applier().apply_set([], all).run().await.unwrap();
        }
    };
    join_all((0..6).map(write)).await;

    // A patch that was merged into an older version would take another writer's field back.
    let (frames, mut expected) = (one.replay("").await, json!({}));
    assert_eq!(frames.len(), 60);
    for frame in &frames {
        let last = &events(frame)[0]["Payload"]["data"]["last"];
        let (writer, round) = last.as_str().unwrap().split_once('.').unwrap();
        (expected["last"], expected[format!("of-{writer}")]) = (last.clone(), json!(round.parse::<u8>().unwrap()));
        assert_eq!(events(frame).iter().filter(|event| event["Payload"]["data"] == expected).count(), 20);
    }
}

#[tokio::test]
async fn lists_go_by_kind_namespace_and_label_and_come_in_pages() {
    let (server, _database) = Server::fresh().await;
    let client = server.client();
    let resource = |kind: &str, number: usize| {
        let (namespace, labels) = (["a", "b"][number % 2], json!({"third": (number % 3).to_string()}));
        let metadata = json!({"name": format!("n{number:04}"), "namespace": namespace, "labels": labels});
        Resource::new(&json!({"apiVersion": "x.io/v1", "kind": kind, "metadata": metadata})).unwrap()
    };
    for (kind, numbers) in [("Job", 0..1000), ("Job", 1000..1200), ("JobSet", 0..6)] {
        client.applier().apply_set([], numbers.map(|number| resource(kind, number))).run().await.unwrap();
    }
    for (kind, namespace, labels, count) in [
        ("*", "*", "", 1206),
        ("Job", "*", "", 1200),
        ("Job", "b", "third in (0,1)", 400),
        ("*", "a", "third=0", 201),
        ("Jo", "*", "", 0),
    ] {
        assert_eq!(
            client.resources(kind, namespace, labels).await.unwrap().len(),
            count,
            "{kind} {namespace} {labels}"
        );
    }
    assert_eq!(client.resources("*", "*", "a b").await.unwrap_err().kind(), ErrorKind::Invalid);

    let current = client.resources("JobSet", "a", "").await.unwrap();
    let applied =
        client.applier().apply_set(&current, [resource("JobSet", 2), resource("JobSet", 8)]).run().await.unwrap();
    use Outcome::*;
    assert_eq!(outcomes(&applied), [("n0000", Deleted), ("n0004", Deleted), ("n0002", Unchanged), ("n0008", Created)]);
    let other = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "n0000", "namespace": "a"}});
    server.post("/v1/resources", other.to_string()).await.refused(409, "exists under another apiVersion, x.io/v1");
    let large = config_map("large", json!({"v": "x".repeat(2 << 20)}));
    assert_eq!(apply(&client, large).await.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn a_secret_is_never_in_clear_and_outlives_a_missing_or_wrong_key() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let (key, other_key) = (master_key(&folder, "1"), master_key(&folder, "2"));
    let server = Server::on(&database.url, &[&key, "--log-level=debug"]).await;
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2!!"});
    let manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": copy}, "stringData": {"a": "hunter2!!"}});
    let file = write_file(&folder, "s.json", &manifest.to_string());
    let mut shown = server.run(&["apply", "--dry-run", "-f", &file]).await.ok();
    shown += server.post("/v1/resources", manifest.to_string()).await.text();
    let (client, id) = (server.client(), ResourceId::new("Secret", "default", "s").unwrap());
    apply(&client, Resource::secret("default", "s", [("b", [0, 255])]).unwrap()).await.unwrap();
    assert_contains(&server.run(&["apply", "-f", &file]).await.ok(), "unchanged");
    // What was read, with its markers, can be applied.
    let hidden = client.resource(&id).await.unwrap().unwrap();
    assert_eq!(
        (hidden.data("a"), apply(&client, hidden.clone()).await.unwrap().results[0].outcome),
        (None, Outcome::Unchanged)
    );
    let moved = json!(hidden.clone().with_version(None)).to_string().replace("\"s\"", "\"t\"");
    server.post("/v1/resources", moved).await.refused(400, "data.a: is the marker of another value");

    let snapshot = folder.path().join("log.snap").to_str().unwrap().to_owned();
    server.run(&["snapshot", "save", &snapshot]).await.ok();
    shown += str::from_utf8(&zstd::decode_all(std::fs::File::open(&snapshot).unwrap()).unwrap()).unwrap();
    for command in
        [&["export"][..], &["history", "Secret/s"], &["get", "Secret", "s"], &["describe", "Secret", "s", "--json"]]
    {
        shown += &server.run(command).await.ok();
    }
    shown += &(server.log() + &database.dump_objects().await);
    assert_contains(&shown, "redacted+2826f280+");
    for form in ["hunter2", "aHVudGVyMiEh", &hex::encode("hunter2"), &hex::encode("aHVudGVyMiEh")] {
        assert!(!shown.contains(form), "{form}");
    }
    assert_contains(&server.run(&["get", "Secret/s", "--at=1", "--reveal"]).await.ok(), r#""a": "aHVudGVyMiEh""#);

    let keyless = Server::on(&database.url, &[]).await;
    keyless.get("/v1/resources/default/Secret/s?reveal=true").await.refused(409, "this server has none");
    keyless.post("/v1/resources", manifest.to_string()).await.refused(409, "this server has none");
    let label = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "labels": {"x": "y"}}});
    keyless.post("/v1/resources", label.to_string()).await.ok();
    let wrong = Server::on(&database.url, &[&other_key, "--replace-master-key"]).await;
    wrong
        .get("/v1/resources/default/Secret/s?reveal=true")
        .await
        .refused(409, "encrypted under the master key 2826f280");
    server.post("/v1/resources", manifest.to_string()).await.refused(409, "is no longer the log's");

    let values = async |client: Client| {
        let secret = client.reveal(client.resource(&id).await.unwrap().unwrap()).await.unwrap();
        assert_eq!([secret.data("a").unwrap(), secret.data("b").unwrap()], [b"hunter2!!".to_vec(), vec![0, 255]]);
    };
    values(server.client()).await;
    let elsewhere = TestDatabase::new().await;
    let restored = Server::on(&elsewhere.url, &[&key]).await;
    restored.run(&["snapshot", "restore", &snapshot]).await.ok();
    values(restored.client()).await;

    // A restore into the same log rolls resources back.
    restored.client().applier().delete(&id).apply(config_map("later", json!({}))).run().await.unwrap();
    restored.run(&["snapshot", "restore", &snapshot]).await.ok();
    values(restored.client()).await;
    assert_eq!(restored.client().resources("*", "*", "").await.unwrap().len(), 1);
}

#[tokio::test]
async fn namespaces_rule_resources_and_secrets_have_their_own_capability() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let mut server = Server::listed(&database.url, &["--acl", &master_key(&folder, "1")]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    let client = async |rules| server.client().with_token(&server.token_with(rules).await).unwrap();
    let writer = client(r#"namespace "a" { policy = "write" }"#).await;
    let reader = client(r#"namespace "*" { policy = "read" } namespace "b" { policy = "deny" }"#).await;
    let trusted = client(r#"namespace "a" { capabilities = ["read-secret"] }"#).await;
    let nomads = client(r#"namespace "a" { capabilities = ["read-job"] } topic "*" { policy = "write" } source "*" { policy = "write" }"#).await;
    let secret = |namespace| Resource::secret(namespace, "s", [("k", "v")]).unwrap();
    server.post("/v1/resources", json!(secret("b")).to_string()).await.ok();

    fn denied<T: std::fmt::Debug>(result: annals::Result<T>, cause: &str) {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Forbidden, "{error}");
        assert_contains(&error.to_string(), cause);
    }
    denied(writer.applier().apply(secret("a")).delete(secret("b").id()).run().await, "lacks write-resource");
    denied(apply(&reader, secret("a")).await, "write-resource");
    denied(writer.applier().apply(secret("a")).dry_run().run().await, "lacks read-secret");
    let stored = apply(&writer, secret("a")).await.unwrap().results.remove(0).resource.unwrap();
    for client in [&writer, &reader] {
        assert_eq!(client.resources("*", "*", "").await.unwrap(), std::slice::from_ref(&stored));
        assert_eq!(
            client.replay(annals::Query::new().topic("Resource")).try_collect::<Vec<_>>().await.unwrap().len(),
            1
        );
        denied(client.reveal(stored.clone()).await, "lacks read-secret");
        denied(client.resource(secret("b").id()).await, "lacks read-resource");
        denied(client.describe(secret("b").id()).await, "Permission denied");
    }
    assert_eq!(trusted.reveal(stored.clone()).await.unwrap().data("k").unwrap(), b"v");
    assert_eq!(trusted.describe(stored.id()).await.unwrap().events[0].reporter.len(), 36, "an accessor");
    denied(nomads.resources("*", "*", "").await, "Permission denied");
    assert_eq!(nomads.resource_at(stored.id(), Moment::Time(chrono::Utc::now())).await.unwrap(), None);
    denied(nomads.append(&annals::Append::new([annals::Event::new("Resource", "Deleted", "s")])).await, "management");
}
