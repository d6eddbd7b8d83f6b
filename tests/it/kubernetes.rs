//! Kubernetes's objects in the log, from captures of a real cluster. `peers/` has the recorder's tests.

use serde_json::{Value, json};

use crate::support::*;

fn capture(name: &str) -> String {
    format!("{}/tests/data/kubernetes-{name}.gz", env!("CARGO_MANIFEST_DIR"))
}

/// Versions of one Pod. The captured cluster had no kubelet, so nothing restarted there.
async fn import_restarts(server: &Server, counts: [u8; 3]) {
    let versions = counts.map(|count| {
        let owner = json!({"kind": "StatefulSet", "name": "db", "uid": "o"});
        let metadata =
            json!({"name": "p", "namespace": "n", "uid": "u", "resourceVersion": count.to_string(), "ownerReferences": [owner]});
        let ended = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
        let status = json!({"initContainerStatuses": [{"name": "c", "restartCount": count, "lastState": ended}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status})
    });
    run(&mut server.command(&["import"]), json!(versions).to_string().as_bytes()).await.ok();
}

#[tokio::test]
async fn a_capture_tells_a_deployments_story() {
    let (server, database) = Server::fresh().await;
    assert_contains(&server.run(&["import", "-s", "k8s", KUBERNETES_CAPTURE]).await.ok(), "stored 52 frames");
    // The same versions, in a list and under the other group's names.
    for name in ["events.json", "watch-events-v1.ndjson"] {
        assert_contains(&server.run(&["import", "-s", "k8s", &capture(name)]).await.ok(), "stored 0 of");
    }
    let story = server.replay("source=k8s&topic=*:web").await;
    let count = |topic: &str| story.iter().filter(|frame| events(frame)[0]["Topic"] == topic).count();
    assert_eq!(["Deployment", "Pod", "Event"].map(count), [13, 10, 13]);
    assert!(!json!(story).to_string().contains("fieldsV1"));
    let repeat =
        story.iter().find(|frame| events(frame)[0]["Payload"]["metadata"]["resourceVersion"] == "232").unwrap();
    assert_eq!(
        (&repeat["Time"], &events(repeat)[0]["Type"]),
        (&json!("2026-12-25T05:27:36.001503Z"), &json!("Modified"))
    );

    assert_contains(&server.run(&["get", "Deployment", "web"]).await.failed(), "there is no Deployment");
    assert_contains(
        &server.run(&["get", "Deployment", "-l", "app=web", "--at=11"]).await.ok(),
        "waiting, 1 of 2 ready",
    );
    let history = server.run(&["history", "Deployment", "web", "--related"]).await.ok();
    for part in ["spec.replicas: 1 -> 2", "Pod web-5dc6565657-5b46s  Added", "ReplicaSet SuccessfulDelete"] {
        assert_contains(&history, part);
    }
    let described = server.get("/v1/describe?topic=Pod&key=web-5dc6565657-l6dh7").await.ok();
    let counts: Vec<_> = described["Events"].as_array().unwrap().iter().map(|event| &event["Count"]).collect();
    assert_eq!((&described["Status"]["Status"], json!(counts)), (&json!("terminated"), json!([1, 2])));

    import_restarts(&server, [0, 1, 4]).await;
    database.until_projected().await;
    let answers = [
        "default|FailedCreate|11|1|2026-12-25 05:27:41+00\ndefault|FailedScheduling|7|2|2026-12-25 05:27:41.002835+00",
        "2026-12-25 05:27:36+00|Deployment|broken|ScalingReplicaSet|1\n2026-12-25 05:27:41+00|ReplicaSet|broken-77c49b587d|FailedCreate|11",
        "n|db|c|OOMKilled|137|4|1",
        "Deployment|default|web|\nDeployment|default|broken|\nPod|default|web-5dc6565657-l6dh7|web-5dc6565657\nPod|default|web-5dc6565657-5b46s|web-5dc6565657",
    ];
    let recipes = cookbook::recipes_of("Kubernetes");
    assert_eq!(recipes.len(), answers.len());
    for ((question, sql), expected) in recipes.into_iter().zip(answers) {
        assert_eq!(
            database.query(&format!("SET search_path = annals; SET TimeZone = UTC; {sql}")).await,
            expected,
            "{question}"
        );
    }
}

#[tokio::test]
async fn counts_are_right_in_any_order_and_expiry_is_no_news() {
    let (server, database) = Server::fresh().await;
    for (source, files) in [
        ("list-first", ["events.json", "watch-events-v1.ndjson"]),
        ("ttl", ["watch-events-expiry.ndjson", "watch-gone.ndjson"]),
    ] {
        let output = server.run(&["import", "-s", source, &capture(files[0]), &capture(files[1])]).await;
        assert_eq!(output.stderr.matches("the watch ended with").count(), if source == "ttl" { 2 } else { 0 });
        output.ok();
    }
    database.until_projected().await;
    let sums = "SELECT source, count(*), sum(count) FROM annals.kubernetes_events GROUP BY 1 ORDER BY 1";
    assert_eq!(database.query(sums).await, "list-first|13|25\nttl|4|5");
    assert!(server.replay("source=*&type=Deleted").await.is_empty());

    import_restarts(&server, [0, 5, 2]).await;
    database.until_projected().await;
    assert_eq!(
        database.query("SELECT restarts FROM annals.pod_restarts WHERE pod = 'p' ORDER BY restart_count").await,
        "2\n3"
    );
}

#[tokio::test]
async fn an_import_is_redacted_and_bad_input_is_named() {
    let (server, _database) = Server::fresh().await;
    let object = |kind: &str, rest: Value| {
        let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "note": "kept"});
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a", "uid": kind, "resourceVersion": "1", "annotations": copy}});
        json_patch::merge(&mut object, &rest);
        object
    };
    let container = json!({"env": [{"name": "kept", "value": "hunter2"}]});
    let items = [
        object("Secret", json!({"data": {"kept": "hunter2"}})),
        object("ConfigMap", json!({"data": {"k": "kept"}})),
        object("Resource", json!({"apiVersion": "example.com/v1"})),
        object(
            "CronJob",
            json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": {"initContainers": [container]}}}}}}),
        ),
    ];
    let import = async |input: Value| run(&mut server.command(&["import"]), format!("{input:#}").as_bytes()).await;
    import(json!({"apiVersion": "v1", "kind": "List", "items": items})).await.ok();
    let stored = server.run(&["export"]).await.ok();
    assert_eq!(["hunter2", "kept"].map(|word| stored.matches(word).count()), [0, 7]);

    let manifest =
        json!({"apiVersion": "v1", "kind": "List", "items": [object("Pod", json!({"metadata": {"uid": null}}))]});
    assert_contains(&import(manifest.clone()).await.failed(), "line 1: items[0]: metadata.uid: is required");
    server.post("/v1/events", manifest.to_string()).await.refused(400, "annals import");
}

#[tokio::test]
async fn views_and_rights_keep_kubernetes_apart_from_nomad() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    let nomads = json!({"Topic": "Job", "Type": "JobRegistered", "Key": "web", "Namespace": "default", "Payload": {"Job": {"Name": "nomad's"}}});
    server.append(nomads.to_string()).await;
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "web", "namespace": "default", "uid": "u", "resourceVersion": "1"}});
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "uid": "v", "resourceVersion": "2"}});
    let watch = format!("{job}{node}{}", json!({"type": "DELETED", "object": job}));
    run(&mut server.command(&["import"]), watch.as_bytes()).await.ok();
    server
        .post(
            "/v1/resources",
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "web"}}).to_string(),
        )
        .await
        .ok();

    server.get("/v1/history?topic=Job&key=web").await.refused(409, "family kubernetes");
    assert_eq!(
        server.get("/v1/history?topic=Job&key=web&family=kubernetes").await.ok()["Steps"].as_array().unwrap().len(),
        2
    );
    let views = "SELECT (SELECT string_agg(name, '') FROM annals.jobs WHERE deleted_at IS NULL), (SELECT count(*) FROM annals.nodes),
                        (SELECT count(*) FROM annals.kubernetes_objects)";
    assert_eq!(database.query(views).await, "nomad's|0|2");

    let management = server.token.clone();
    for (rules, types, families) in [
        (
            r#"namespace "*" { capabilities = ["read-job"] } node { policy = "read" } topic "*" { policy = "read" }"#,
            "JobRegistered",
            "plain",
        ),
        (r#"kubernetes "default" { policy = "read" }"#, "Added Deleted", ""),
        (r#"kubernetes "*" { policy = "read" }"#, "Added Added Deleted", ""),
        (r#"namespace "default" { capabilities = ["read-resource"] }"#, "Added", "resource"),
    ] {
        server.token = management.clone();
        server.token = server.token_with(rules).await;
        let join = |all: &[Value], pointer| {
            all.iter().map(|it| it.pointer(pointer).unwrap().as_str().unwrap()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(join(&server.replay("").await, "/Events/0/Type"), types, "{rules}");
        let existing = server.get("/v1/state?topic=Job").await.ok();
        assert_eq!(join(existing["Objects"].as_array().unwrap(), "/Version/Family"), families, "{rules}");
        let custom_kind = server.get("/v1/state?topic=NodePool").await;
        assert_eq!(custom_kind.status == 200, rules.starts_with("kubernetes"), "{rules}");
    }
}

#[tokio::test]
async fn field_managers_are_kept_without_their_fields_and_make_no_new_version() {
    let (server, _database) = Server::fresh().await;
    let import = async |name: &str, managers: Value| {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": "1", "managedFields": managers});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        run(&mut server.command(&["import", "-s", "k8s"]), object.to_string().as_bytes()).await.ok()
    };
    let kept = json!({"manager": "kubectl-edit", "operation": "Update", "apiVersion": "v1", "time": "2026-01-01T00:00:00Z", "subresource": "status"});
    let mut whole = kept.clone();
    json_patch::merge(&mut whole, &json!({"fieldsType": "FieldsV1", "fieldsV1": {"f:data": {}}}));
    assert_contains(&import("new", json!([whole])).await, "stored 1 ");
    // As release 0.1.0 stored it.
    assert_contains(&import("old", Value::Null).await, "stored 1 ");
    assert_contains(&import("old", json!([whole])).await, "stored 0 of");
    let frames = server.replay("source=k8s&namespace=*").await;
    let managers = frames.iter().map(|frame| events(frame)[0]["Payload"]["metadata"].get("managedFields"));
    assert_eq!(Vec::from_iter(managers), [Some(&json!([kept])), None]);
}

#[tokio::test]
async fn a_bad_kubeconfig_is_refused_without_quoting_it() {
    let folder = open_temp_dir();
    let broken = write_file(&folder, "config", "users:\n- name: a\n  user: {token: hunter2\n");
    for (flags, cause) in [
        (vec![format!("--kubernetes=prod={broken}")], "is not a kubeconfig"),
        (vec!["--kubernetes=/no/such/file".to_owned()], "Kubernetes cluster kubernetes: /no/such/file: No such file"),
        (vec!["--kubernetes=in-cluster".to_owned()], "in-cluster: "),
        (vec!["--kubernetes-kind=Service".to_owned()], "needs a cluster"),
        (vec![format!("--kubernetes={broken}"), "--kubernetes-kind=apps/v1".to_owned()], "a kind must be as Service"),
        (vec![format!("--kubernetes={broken}"), "--kubernetes-kind=Config*".to_owned()], "a pattern as '*'"),
        (
            vec![format!("--kubernetes={broken}"), "--kubernetes-kind=-ConfigMpa".to_owned()],
            "-ConfigMpa excludes nothing",
        ),
        (vec![format!("--kubernetes={broken}"), "--kubernetes-kind=-*".to_owned()], "none is left to record"),
        (vec![format!("--kubernetes={broken}"), "--kubernetes-namespace=a/b".to_owned()], "a namespace must be"),
        (vec!["--kubernetes-namespace=a".to_owned()], "--kubernetes-namespace needs a cluster"),
    ] {
        let error = run(annals(&["serve", "--data-dir"]).arg(folder.path()).args(flags), b"").await.failed();
        assert_contains(&error, cause);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
