//! `annals apply` and `annals delete`.

use annals::ResourceId;
use serde_json::{Value, json};

use super::{read, saved_forms};
use crate::support::*;
use crate::truth::input;

async fn apply(server: &Server, manifest: impl AsRef<[u8]>) -> Output {
    run(&mut server.command(&["apply", "--json", "-f", "-"]), manifest.as_ref()).await
}

/// The one resource that was applied, and the warnings.
async fn applied(server: &Server, manifest: impl AsRef<[u8]>) -> (Value, String) {
    let output = apply(server, manifest).await;
    assert!(output.success, "{output:?}");
    (serde_json::from_str::<Value>(&output.stdout).unwrap()["Results"][0]["Resource"].take(), output.stderr)
}

fn manifest(api_version: &str, kind: &str, name: &str) -> String {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}).to_string()
}

#[tokio::test]
async fn manifests_that_kubectl_takes_are_taken() {
    let (server, _database) = Server::fresh().await;
    let head = |name: &str| format!("apiVersion: example.com/v1\nkind: Thing\nmetadata: {{name: {name}}}\n");
    let twice = "the key \"a\" is given twice, and the last counts";
    for (text, pointer, expected, warning) in [
        (
            read("apply-duplicate-key.yaml"),
            "/metadata/labels",
            json!({"app.kubernetes.io/name": "shop", "tier": "web"}),
            "line 8: the key \"app.kubernetes.io/name\" is given twice",
        ),
        (head("a") + "spec: {a: {x: 1}, a: {y: 2}}", "/spec", json!({"a": {"y": 2}}), twice),
        (
            manifest("v1", "ConfigMap", "b").replace("}}", r#"},"data":{"a":"1","a":"2"}}"#),
            "/data/a",
            json!("2"),
            twice,
        ),
        (head("c") + "b: &b {a: 1, c: 1}\nspec: {<<: *b, a: 2}", "/spec", json!({"a": 2, "c": 1}), ""),
        (read("apply-lowercase-kind.yaml"), "/kind", json!("postgresql"), ""),
        (read("apply-rbac-name.yaml"), "/metadata/name", json!("pat@example.com-view"), ""),
        (read("apply-many-aliases.yaml"), "/spec/routes/109", json!("shop"), ""),
        (read("apply-yes-no.yaml"), "/spec/hostNetwork", json!("yes"), "line 6: a bare yes, no, on or off is text"),
        (
            head("f") + "spec: {é: &s 12e4567, b: [*s, 1e3]}",
            "/spec",
            json!({"é": "12e4567", "b": ["12e4567", 1e3]}),
            "",
        ),
        (head("d") + "spec: {on: 'no', y: !!str off}", "/spec", json!({"on": "no", "y": "off"}), ""),
        (format!("{}spec:\n{}- 1", head("e"), "# A remark\n".repeat(50)), "/spec", json!([1]), ""),
    ] {
        let (resource, warnings) = applied(&server, &text).await;
        assert_eq!(resource.pointer(pointer), Some(&expected), "{text}");
        assert_eq!(warnings.is_empty(), warning.is_empty(), "{text}: {warnings}");
        assert_contains(&warnings, warning);
    }
}

#[tokio::test]
async fn a_manifest_reads_alike_however_it_was_saved() {
    let (server, _database) = Server::fresh().await;
    for name in ["apply-duplicate-key.yaml", "apply-many-aliases.yaml"] {
        let (clean, _) = applied(&server, read(name)).await;
        for (form, bytes) in saved_forms(&read(name)) {
            assert_eq!(applied(&server, bytes).await.0, clean, "{name} with {form}");
        }
    }
}

#[tokio::test]
async fn odd_kinds_and_names_can_be_read_and_deleted() {
    let (server, _database) = Server::fresh().await;
    for (api_version, kind, name) in [
        ("acid.zalan.do/v1", "postgresql", "shop-db"),
        ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "pat@example.com-view"),
        ("rbac.authorization.k8s.io/v1", "Role", "Müller's team? #1+2"),
    ] {
        applied(&server, manifest(api_version, kind, name)).await;
        let id = ResourceId::new(kind, "default", name).unwrap();
        assert!(server.client().resource(&id).await.unwrap().is_some());
        assert_contains(&server.run(&["get", kind, name]).await.ok(), api_version);
        assert_eq!(server.run(&["delete", kind, name]).await.ok(), format!("{id} deleted\n"));
    }
    // A topic in lower case is not taken for a kind and a name.
    server.append(r#"{"Topic":"ci/builds","Key":"nightly"}"#).await;
    assert_contains(&server.run(&["get", "ci/builds"]).await.ok(), "nightly");
}

#[tokio::test]
async fn what_kubectl_refuses_or_would_leak_a_secret_is_refused() {
    let (server, _database) = Server::fresh().await;
    let secret = read("apply-secret-kind-capitals.yaml");
    let laughs = String::from_iter((1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))));
    // Each document stays far below the limit.
    let many = format!("---\na: &a {}\nb: [{}]\n", "x".repeat(10_000), "*a, ".repeat(100)).repeat(20);
    for (text, cause) in [
        (secret.clone(), "write Secret"),
        (secret.replace("SECRET", "secret"), "write Secret"),
        (secret.replace("SECRET", "secrets").replace("v1", "example.com/v1"), "write Secret"),
        (
            "{apiVersion: v1, kind: Secret, metadata: {name: a, stringData: {p: marker-one}}}".to_owned(),
            "metadata.stringData: would be stored in clear",
        ),
        (manifest("apps/v1", "deployment", "a"), "start with a capital"),
        (manifest("annals/v1", "sink", "a"), "write Sink"),
        (manifest("v1", "ConfigMap", "pat@example.com"), "metadata.name: must be"),
        (manifest("rbac.authorization.k8s.io/v1", "Role", "a/b"), "without '/'"),
        (manifest("rbac.authorization.k8s.io/v1", "Role", "a\u{1b}[2J"), "control characters"),
        (manifest("v1", "ConfigMap", "a").replace("kind", "Kind"), "Kind does not count"),
        (read("apply-rbac-name.yaml").replace(": ", ":\u{a0}"), "line 1: a no-break space is text to YAML"),
        (format!("a0: &a0 ha\n{laughs}"), "the aliases stand for more than the limit of 16 MiB"),
        (many, "the aliases stand for more than the limit of 16 MiB"),
    ] {
        let error = apply(&server, &text).await.failed();
        assert!(error.contains(cause) && !error.contains("marker-one"), "{cause}: {error}");
    }
    assert_eq!(server.replay("").await, [Value::Null; 0]);
}

#[tokio::test]
async fn an_unknown_kind_of_annalss_own_is_warned_of() {
    let (server, _database) = Server::fresh().await;
    let nonsense = manifest("annals/v1", "Nonsense", "a");
    let warning = "Nonsense default/a is only stored; annals acts on no kind Nonsense, but on Schedule, Sink, View, Alert of annals/v1";
    assert_contains(&applied(&server, &nonsense).await.1, warning);
    assert_eq!(server.post("/v1/resources", nonsense).await.ok()["Warnings"][0]["Code"], "unknown_name");
    let in_a_set =
        run(&mut server.command(&["apply", "--set=s", "-f", &input("apply-lowercase-kind.yaml")]), b"").await;
    assert_eq!((in_a_set.success, in_a_set.stderr.as_str()), (true, ""));
}

#[tokio::test]
async fn a_sink_whose_source_or_topic_has_never_occurred_is_warned_of() {
    let (server, _database) = Server::fresh().await;
    server.post("/v1/events?source=prod", event("a")).await.ok();
    for (query, warning) in [("source=prod&topic=Test", ""), ("source=prd", "prd"), ("topic=Tset", "Tset")] {
        let spec = json!({"query": query, "url": format!("{}/hook", server.url), "suspend": true});
        let sink = json!({"apiVersion": "annals/v1", "kind": "Sink", "metadata": {"name": "s"}, "spec": spec});
        let (_, warnings) = applied(&server, sink.to_string()).await;
        assert_eq!(warnings.contains("Sink default/s: "), !warning.is_empty(), "{warnings}");
        assert_contains(&warnings, warning);
    }
}

#[tokio::test]
async fn an_apply_says_that_it_has_changed_no_cluster() {
    let (server, database) = Server::fresh().await;
    let warning = "Deployment default/web is only stored in annals, since apply never changes a cluster";
    let deployment = manifest("apps/v1", "Deployment", "web");
    assert_eq!(applied(&server, &deployment).await.1, "");
    let recorded = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: api, uid: u, resourceVersion: '1'}}";
    run(&mut server.command(&["import", "--source=prod"]), format!("---\n{recorded}").as_bytes()).await.ok();
    assert_contains(&applied(&server, &deployment).await.1, warning);
    let database_cluster = read("apply-lowercase-kind.yaml");
    assert_eq!(applied(&server, &database_cluster).await.1, "");

    database.execute("UPDATE annals.sources SET kind = 'kubernetes' WHERE name = 'prod'").await;
    assert_contains(&applied(&server, &database_cluster).await.1, "never changes a cluster");
    assert_eq!(applied(&server, manifest("v1", "ConfigMap", "for-a-blueprint")).await.1, "");
}

#[tokio::test]
async fn deleting_a_recorded_object_says_that_it_stays() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=prod", &input("nomad-shipper-fields.ndjson")]).await.ok();
    let output = server.run(&["delete", "Job", "shop"]).await;
    assert_contains(&output.stderr, "Job shop is recorded from prod, and stays there");
    assert_eq!(output.ok(), "Job default/shop is not one of annals's own resources, and was left alone\n");

    let output = server.run(&["delete", "Job", "other"]).await;
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("Job default/other did not exist\n", ""));

    applied(&server, manifest("apps/v1", "Deployment", "web")).await;
    let output = server.run(&["delete", "Deployments", "web"]).await;
    assert_contains(&output.stderr, "Deployment default/web exists, and was not deleted");
    assert_eq!(server.run(&["delete", "deploy", "web"]).await.ok(), "Deployment default/web deleted\n");
    assert_eq!(server.run(&["delete", "secret/key"]).await.ok(), "Secret default/key did not exist\n");
}
