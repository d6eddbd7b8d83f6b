//! annals recording a real Kubernetes.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use crate::support::*;

pub const DEFAULT_KINDS: usize = 25;

async fn following(database: &TestDatabase, arguments: &[&str]) -> Server {
    let server = Server::listed(&database.url, arguments).await;
    until("it has come to follow", async || server.log().contains("following")).await;
    server
}

/// The events of the source `k8s` that match, each with its frame's `System`.
async fn recorded(server: &Server, query: &str) -> Vec<Value> {
    let frames = server.replay(&format!("source=k8s&namespace=*&{query}")).await;
    let with_flag = |frame: &Value| {
        let mut event = events(frame)[0].clone();
        event["System"] = frame["System"].clone();
        event
    };
    frames.iter().map(with_flag).collect()
}

async fn until_recorded(server: &Server, query: &str, count: usize) -> Vec<Value> {
    until(query, async || recorded(server, query).await.len() >= count).await;
    recorded(server, query).await
}

async fn assert_no_duplicates(server: &Server) {
    let mut seen = HashSet::new();
    for event in recorded(server, "").await.iter().filter(|event| event["Payload"]["metadata"].is_object()) {
        let metadata = &event["Payload"]["metadata"];
        assert!(seen.insert((metadata["uid"].to_string(), metadata["resourceVersion"].to_string())), "{event}");
    }
}

async fn gaps(server: &Server) -> Vec<String> {
    let gaps = recorded(server, "type=PossibleGap").await;
    gaps.iter().map(|gap| gap["FilterKeys"][0].as_str().unwrap().to_owned()).collect()
}

/// The flag that records the cluster as the service account of `deploy/`, and that account's token.
async fn as_the_account(plane: &ControlPlane) -> (String, String) {
    let login = plane.kubeconfig_of("annals", "annals").await;
    let token = plane.kubectl_with(&login, "config view --raw -o jsonpath={.users[0].user.token}", "").await.ok();
    (format!("--kubernetes=k8s={login}"), token)
}

async fn degraded(server: &Server) -> String {
    server.get("/v1/status").await.ok()["Degraded"].to_string()
}

/// Waits until `/v1/state` has these objects, and warns of a namespace or has no warning at all.
async fn until_state(server: &Server, query: &str, names: &str, is_left_out: bool) {
    until(&format!("{query} lists {names:?}, and is left out: {is_left_out}"), async || {
        let state = server.get(&format!("/v1/state?{query}")).await.ok();
        let keys = state["Objects"].as_array().unwrap().iter().map(|it| it["Version"]["Key"].as_str().unwrap());
        let warnings = state["Warnings"].to_string();
        let is_warned = if is_left_out { warnings.contains("--kubernetes-namespace") } else { warnings == "[]" };
        Vec::from_iter(keys).join(" ") == names && is_warned
    })
    .await;
}

fn kubernetes_event(name: &str, count: u8) -> String {
    let about = json!({"kind": "Pod", "namespace": "default", "name": "p"});
    let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about, "count": count, "lastTimestamp": "2026-01-01T00:00:00Z"});
    event.to_string()
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_deployments_history_is_whole_through_kills_and_compaction() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(true), TestDatabase::new());
    let flag = format!("--kubernetes=k8s={}", plane.kubeconfig());
    let mut server = following(&database, &[&flag]).await;
    let replicas = |count| format!("topic=Deployment:web&filter=Payload.status.replicas=={count}");
    plane.kubectl("create deployment web --image=example.invalid/web:1", "").await;
    until_recorded(&server, &replicas(1), 1).await;

    // The API server's cache still has a Deployment's changes, and nothing has those of Events.
    server.kill().await;
    plane.kubectl("scale deployment web --replicas=3", "").await;
    until("it has scaled", async || plane.get("deployment web").await["status"]["replicas"] == 3).await;
    plane.compact().await;
    server = following(&database, &[&flag]).await;
    let before = plane.get("deployment web").await;
    let version = before["metadata"]["resourceVersion"].as_str().unwrap();
    until_recorded(&server, &format!("topic=Deployment&filter=Payload.metadata.resourceVersion=={version}"), 1).await;
    until_recorded(&server, "topic=Event:web&filter=Payload.reason==SuccessfulCreate", 3).await;
    assert!(gaps(&server).await.iter().all(|kind| kind == "Event"), "only repeats of Events can be missing");

    // Now the cache is lost too.
    server.kill().await;
    plane.kubectl("delete deployment web --cascade=foreground", "").await;
    plane.compact().await;
    plane.stop().await;
    plane.start_again().await;
    server = following(&database, &[&flag]).await;
    until_recorded(&server, "topic=Pod:web&type=Deleted", 3).await;
    until_recorded(&server, "topic=Deployment:web&type=Deleted", 1).await;

    assert_no_duplicates(&server).await;
    let story = recorded(&server, "topic=Deployment").await;
    let last = story.last().unwrap();
    assert_eq!([&story[0]["Type"], &last["Type"], &last["System"]], [&json!("Added"), &json!("Deleted"), &json!(true)]);
    assert!(gaps(&server).await.contains(&"Deployment".to_owned()));
    let history = server.run(&["history", "Deployment", "web"]).await.ok();
    assert!(history.contains("spec.replicas: 1 -> 3") && history.ends_with("    deleted\n"), "{history}");
    let steps = server.get("/v1/history?topic=Deployment&key=web").await.ok();
    let just_before = steps["Steps"].as_array().unwrap().last().unwrap()["Version"]["Position"].as_u64().unwrap() - 1;
    let shown = server.run(&["get", "Deployment", "web", &format!("--at={just_before}")]).await.ok();
    assert_eq!(serde_json::from_str::<Value>(&shown).unwrap()["spec"], before["spec"]);
    let described = server.run(&["describe", "Deployment", "web"]).await.ok();
    assert!(described.contains("terminated") && described.contains("from 1 to 3"), "{described}");
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_gap_is_written_only_where_events_may_be_missing() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    let config = |more: &str| {
        let text =
            format!("[[kubernetes]]\nname = 'k8s'\nkubeconfig = 'kubeconfig'\nkinds = ['events', 'Event']\n{more}");
        format!("--config={}", write_file(&plane.folder, "annals.toml", &text))
    };
    // More than a page, from before the recording.
    let old: Vec<_> = (0..510).map(|number| kubernetes_event(&format!("old{number}"), 2)).collect();
    plane.kubectl("create --validate=false -f -", &old.concat()).await;
    let mut server = following(&database, &[&config("")]).await;
    for count in [1, 2] {
        plane.kubectl("apply -f -", &kubernetes_event("a", count)).await;
    }
    // To the watch, expiry is a deletion like this one.
    plane.kubectl("delete event old0", "").await;
    plane.kubectl("apply -f -", &kubernetes_event("b", 1)).await;
    assert_eq!(until_recorded(&server, "topic=Event", 513).await.len(), 513);

    for (change, lifetime, expected) in [(("a", 3), "1h", 0), (("b", 5), "1h", 1), (("c", 1), "1ms", 2)] {
        server.stop().await;
        plane.kubectl("apply -f -", &kubernetes_event(change.0, change.1)).await;
        plane.compact().await;
        server = following(&database, &[&config(&format!("event_lifetime = '{lifetime}'"))]).await;
        until_recorded(&server, &format!("topic=Event:{}&filter=Payload.count=={}", change.0, change.1), 1).await;
        assert_eq!(gaps(&server).await.len(), expected, "{change:?}");
    }
    assert_eq!(recorded(&server, "topic=Event").await.len(), 516);
    database.until_projected().await;
    let sql = "SELECT sum(count), max(last_time) = '2026-01-01 00:00Z' FROM annals.kubernetes_events";
    assert_eq!(database.query(sql).await, "1029|t");
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_least_rights_suffice_and_other_kinds_come_when_they_may() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    plane.kubectl("apply -f -", include_str!("../../../deploy/kubernetes-rbac.yaml")).await;
    let (flag, token) = as_the_account(&plane).await;
    let mut server = following(&database, &[&flag, "--kubernetes-kind=Secret,Widget.example.com"]).await;
    let warnings = server.until_source("k8s", "Warnings", |it| it.as_array().unwrap().len() == 2).await;
    assert_contains(warnings[0].as_str().unwrap(), "Secret: secrets is forbidden");
    assert_contains(warnings[1].as_str().unwrap(), "Widget.example.com: the cluster has no such kind");
    server.until_source("k8s", "Kinds", |it| it.as_array().unwrap().len() == DEFAULT_KINDS).await;
    server.until_source("k8s", "State", |state| state == "following").await;
    assert_contains(&degraded(&server).await, "k8s cannot read Secret and 1 more");

    let container =
        json!({"name": "c", "image": "example.invalid/c", "env": [{"name": "PASSWORD", "value": "hunter2"}]});
    let spec = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec});
    plane
        .kubectl(
            "apply -f -",
            &format!("{job}{}", json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}})),
        )
        .await;
    until_recorded(&server, "topic=Job&topic=Node", 2).await;

    plane.define("Widget", "example.com", "v2").await;
    let widget = json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "w"}, "status": "odd"})
        .to_string();
    plane.kubectl("apply -f -", &widget).await;
    plane.kubectl("create secret generic s --from-literal=k=hunter2", "").await;
    plane.kubectl("create clusterrole more --verb=list,watch --resource=secrets,widgets.example.com", "").await;
    plane.kubectl("create clusterrolebinding more --clusterrole=more --serviceaccount=annals:annals", "").await;
    until_recorded(&server, "topic=Secret&topic=Widget", 2).await;
    server.until_source("k8s", "Warnings", |it| *it == json!([])).await;
    let shown = server.run(&["export"]).await.ok() + &server.log();
    assert!(["hunter2", "aHVudGVyMg", "fieldsV1", token.trim()].iter().all(|secret| !shown.contains(secret)));

    // A name that was deleted and used again, where only a list can tell.
    server.stop().await;
    plane.kubectl("delete widget w", "").await;
    plane.kubectl("apply -f -", &widget).await;
    plane.compact().await;
    plane.stop().await;
    plane.start_again().await;
    let flag = format!("--kubernetes=k8s={}", plane.kubeconfig());
    let server = following(&database, &[&flag, "--kubernetes-kind=widgets"]).await;
    let types: Vec<_> = until_recorded(&server, "topic=Widget", 3).await.iter().map(|it| it["Type"].clone()).collect();
    assert_eq!(types, ["Added", "Deleted", "Added"]);
    assert_no_duplicates(&server).await;

    plane.stop().await;
    server.until_source("k8s", "State", |state| state == "disconnected").await;
    std::fs::remove_dir_all(plane.folder.path().join("etcd-data")).unwrap();
    plane.start_again().await;
    server.until_source("k8s", "Epoch", |epoch| epoch == 2).await;
    plane.kubectl("apply -f -", &job.to_string().replace("\"j\"", "\"k\"")).await;
    assert_eq!(until_recorded(&server, "epoch=2&topic=Job&topic=Source", 2).await[0]["Type"], "SourceReset");
    let jobs = server.get("/v1/state?topic=Job").await.ok();
    assert_eq!(jobs["Objects"].as_array().unwrap().iter().map(|it| &it["Version"]["Key"]).collect::<Vec<_>>(), ["k"]);
    assert_eq!(server.get("/v1/describe?topic=Job&key=j").await.ok()["Status"]["Status"], "terminated");
    let sql = "SELECT name FROM annals.kubernetes_objects WHERE deleted_at IS NULL AND (epoch = 1 OR kind = 'Job')";
    assert_eq!(database.query(sql).await, "k");
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_rights_of_the_first_release_keep_the_status_good() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    for command in [
        "create namespace annals",
        "-n annals create serviceaccount annals",
        "create clusterrole old --verb=list,watch --resource=events,pods,nodes,deployments,statefulsets,daemonsets,jobs",
        "create clusterrole identity --verb=get --resource=namespaces --resource-name=kube-system",
        "create clusterrolebinding old --clusterrole=old --serviceaccount=annals:annals",
        "create clusterrolebinding identity --clusterrole=identity --serviceaccount=annals:annals",
    ] {
        plane.kubectl(command, "").await;
    }
    let (flag, _) = as_the_account(&plane).await;
    let mut server = following(&database, &[&flag]).await;
    server.until_source("k8s", "State", |state| state == "following").await;
    server.until_source("k8s", "Warnings", |it| it.as_array().unwrap().len() == DEFAULT_KINDS - 7).await;
    server.run(&["status", "--check"]).await.ok();
    assert_contains(&server.run(&["get", "cm"]).await.stderr, "k8s does not record ConfigMap: configmaps is forbidden");

    // Under any spelling, a kind that is asked for by name is required.
    server.stop().await;
    let server = following(&database, &[&flag, "--kubernetes-kind=cm"]).await;
    until("it is degraded", async || degraded(&server).await == r#"["k8s cannot read ConfigMap"]"#).await;
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_pattern_follows_custom_kinds_as_they_come_and_go() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    plane.kubectl("create secret generic s --from-literal=k=v", "").await;
    plane.define("Noise", "loud.example", "v2").await;
    // An extension that is down.
    let spec = json!({"group": "down.example", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"namespace": "default", "name": "none"}});
    let extension = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.down.example"}, "spec": spec});
    plane.kubectl("apply -f -", &extension.to_string()).await;
    plane.kubectl("wait --for=condition=Available=false apiservice/v1.down.example", "").await;
    let flag = format!("--kubernetes=k8s={}", plane.kubeconfig());
    let flags = [&flag, "--kubernetes-kind", "-cm,*,-*.loud.example,-Widgit"];
    let mut server = following(&database, &flags).await;
    let has = |kinds: &Value, kind: &str| kinds.as_array().unwrap().contains(&json!(kind));
    server.until_source("k8s", "Kinds", |kinds| has(kinds, "PriorityClass.scheduling.k8s.io")).await;
    assert_contains(&server.log(), "-Widgit excludes none of the cluster's kinds");

    let widget = json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "w"}}).to_string();
    plane.define("Widget", "example.com", "v2").await;
    plane.kubectl("create -f -", &widget).await;
    until_state(&server, "topic=Widget", "w", false).await;
    plane.kubectl("delete crd widgets.example.com", "").await;
    until_recorded(&server, "type=RecordingEnded", 1).await;
    let kinds = server.source("k8s").await["Kinds"].take();
    for kind in
        ["Widget.example.com", "Secret", "ConfigMap", "Lease.coordination.k8s.io", "Endpoints", "Noise.loud.example"]
    {
        assert!(!has(&kinds, kind), "{kind} in {kinds}");
    }
    let warnings = server.until_source("k8s", "Warnings", |it| it.as_array().unwrap().len() == 1).await;
    assert_contains(warnings[0].as_str().unwrap(), "the kinds of down.example: ");
    server.run(&["status", "--check"]).await.ok();

    plane.define("Widget", "example.com", "v2").await;
    plane.kubectl("create -f -", &widget).await;
    let story = until_recorded(&server, "topic=Widget", 3).await;
    assert_eq!(Vec::from_iter(story.iter().map(|it| &it["Type"])), ["Added", "Deleted", "Added"]);
    assert_eq!(story[1]["System"], false, "the cluster has told of the deletion");

    // A restart ends only the kind that has gone meanwhile.
    server.stop().await;
    plane.kubectl("delete crd widgets.example.com", "").await;
    let server = following(&database, &flags).await;
    let ended = until_recorded(&server, "type=RecordingEnded", 2).await;
    assert_eq!(Vec::from_iter(ended.iter().map(|it| &it["Key"])), ["Widget.example.com"; 2]);
    assert_no_duplicates(&server).await;
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn roles_in_the_chosen_namespaces_suffice() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    plane.kubectl("apply -f -", include_str!("../../../deploy/kubernetes-rbac.yaml")).await;
    plane.kubectl("delete clusterrolebinding annals-recorder", "").await;
    for name in ["a", "b"] {
        plane.kubectl(&format!("create namespace {name}"), "").await;
        plane.kubectl(&format!("-n {name} create configmap in-{name}"), "").await;
    }
    let binding = "create rolebinding annals --clusterrole=annals-recorder --serviceaccount=annals:annals";
    plane.kubectl(&format!("-n a {binding}"), "").await;
    let (flag, _) = as_the_account(&plane).await;
    let server = following(&database, &[&flag, "--kubernetes-namespace=a,b"]).await;
    until_state(&server, "topic=cm&namespace=b", "", true).await;
    until("the refusal shows", async || degraded(&server).await.contains("k8s cannot read")).await;

    plane.kubectl(&format!("-n b {binding}"), "").await;
    until_state(&server, "topic=cm&namespace=a", "in-a", false).await;
    until_state(&server, "topic=cm&namespace=b", "in-b", false).await;
    until("nothing is wrong", async || degraded(&server).await == "[]").await;
    server.run(&["status", "--check"]).await.ok();
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn namespaces_are_narrowed_and_widened_without_a_false_word() {
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    let config = |namespaces: &str| {
        let table = "[[kubernetes]]\nname = 'k8s'\nkubeconfig = 'kubeconfig'\nkinds = ['cm', 'ns']";
        write_file(&plane.folder, "annals.toml", &format!("kubernetes_namespace = [{namespaces}]\n{table}"))
    };
    for command in
        ["create namespace a", "create namespace b", "-n a create cm a1", "-n b create cm b1", "-n b create cm b2"]
    {
        plane.kubectl(command, "").await;
    }
    let now = || chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    let (in_a, in_b) = ("topic=cm&namespace=a", "topic=cm&namespace=b");
    let mut server = following(&database, &["--config", &config("")]).await;
    until_state(&server, in_b, "b1 b2", false).await;
    let while_whole = now();
    plane.kubectl("-n a create cm a2", "").await;
    until_state(&server, in_a, "a1 a2", false).await;

    config("'a'");
    server.signal(Signal::HUP);
    until_state(&server, in_b, "b1 b2", true).await;
    for command in ["-n b delete cm b1", "-n b create cm b3", "-n a create cm a3"] {
        plane.kubectl(command, "").await;
    }
    until_state(&server, in_a, "a1 a2 a3", false).await;
    assert!(gaps(&server).await.is_empty(), "the namespace that stays goes on from its cursor");
    let while_narrow = now();
    let unknown = server.run(&["get", "cm", "b3", "-n", "b"]).await.failed();
    assert_contains(&unknown, "does not record ConfigMap in the namespace b");
    assert!(!unknown.contains("was recorded"), "{unknown}");
    for command in ["history cm b2", "describe cm b2", "replay -n b", "get cm", "get cm b2"] {
        assert_contains(&server.run(&Vec::from_iter(command.split(' '))).await.stderr, "--kubernetes-namespace");
    }
    for command in ["history cm a1", "replay -n a", "get ns"] {
        let output = server.run(&Vec::from_iter(command.split(' '))).await;
        assert!(output.success && !output.stderr.contains("--kubernetes-namespace"), "{command}: {output:?}");
    }

    // A list of one namespace says nothing of another's objects.
    server.stop().await;
    plane.kubectl("-n a delete cm a1", "").await;
    plane.compact().await;
    plane.stop().await;
    plane.start_again().await;
    let path = plane.folder.path().join("annals.toml").to_str().unwrap().to_owned();
    let choose = |old: &str, new: &str| {
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(old, new)).unwrap()
    };
    let server = following(&database, &["--config", &path]).await;
    until_state(&server, in_a, "a2 a3", false).await;
    let deleted = recorded(&server, "topic=ConfigMap&type=Deleted").await;
    assert_eq!(Vec::from_iter(deleted.iter().map(|it| &it["Key"])), ["a1"]);

    choose("['a']", "['a', 'b']");
    server.signal(Signal::HUP);
    until_state(&server, in_b, "b2 b3", false).await;
    until_state(&server, &format!("{in_b}&at={while_narrow}"), "b1 b2", true).await;
    until_state(&server, &format!("{in_b}&at={while_whole}"), "b1 b2", false).await;

    plane.kubectl("-n kube-public create cm p1", "").await;
    until_state(&server, "topic=cm&namespace=kube-public", "", true).await;
    choose("['a', 'b']", "['*']");
    server.signal(Signal::HUP);
    until_state(&server, "topic=cm&namespace=kube-public", "p1", false).await;
    assert_eq!(recorded(&server, "topic=ConfigMap&type=Deleted").await.len(), 2);
    assert_no_duplicates(&server).await;
    plane.stop().await;
}
