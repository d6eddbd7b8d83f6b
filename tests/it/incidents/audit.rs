//! The audit log of Kubernetes: how it comes in, and who may read it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/inputs/k8s-audit.ndjson");
const ROUTE: &str = "/v1/sources/prod/audit?timeout=30s";
const COMPANION: &str = "source=prod:audit&namespace=*";

/// An item of a webhook's list, with these fields in place of the usual ones.
fn item(id: impl std::fmt::Display, fields: Value) -> Value {
    let mut item = json!({
        "level": "RequestResponse", "auditID": id.to_string(), "stage": "ResponseComplete", "verb": "patch",
        "requestURI": "/apis/apps/v1/namespaces/shop/deployments/cart", "user": {"username": "pat"},
        "objectRef": {"resource": "deployments", "namespace": "shop", "name": "cart", "apiGroup": "apps"},
        "responseStatus": {"code": 200},
        "requestReceivedTimestamp": "2026-09-21T10:00:00.000001Z", "stageTimestamp": "2026-09-21T10:00:00.004000Z",
    });
    item.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    item
}

fn plain(id: impl std::fmt::Display) -> Value {
    item(id, json!({}))
}

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "metadata": {}, "items": Vec::from_iter(items)})
        .to_string()
}

async fn payloads(server: &Server) -> Vec<Value> {
    let frames = server.replay(&format!("{COMPANION}&topic=KubernetesAudit")).await;
    frames.iter().flat_map(events).map(|event| event["Payload"].clone()).collect()
}

async fn rows(database: &TestDatabase, columns: &str) -> String {
    database.until_projected().await;
    database.query(&format!("SELECT concat_ws(' ', {columns}) FROM annals.kubernetes_audit ORDER BY position")).await
}

async fn import(server: &Server, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
    run(server.command(&["import"]).args(arguments), input.as_ref()).await
}

#[tokio::test]
async fn a_log_goes_to_a_companion_and_leaves_its_source_alone() {
    let (server, database) = Server::fresh().await;
    assert_contains(&server.run(&["import", SAMPLE]).await.failed(), "as in --source prod");
    assert_contains(&server.run(&["import", SAMPLE, "--source=prod"]).await.ok(), "stored 1 audit event\n");
    assert_eq!(server.post("/v1/events?source=prod", event("first")).await.ok()["Index"], 1);

    let frames = server.replay(COMPANION).await;
    let stored = &events(&frames[0])[0];
    assert_eq!(stored["Payload"], std::fs::read_to_string(SAMPLE).unwrap().parse::<Value>().unwrap());
    let names = ["Topic", "Type", "Key", "Namespace", "FilterKeys"].map(|name| stored[name].clone());
    assert_eq!(json!(names), json!(["KubernetesAudit", "delete", "", "shop", ["cart-0", "pat"]]));
    assert_eq!(frames[0]["Time"], "2026-09-21T10:00:00.004000Z");
    assert_eq!(server.source("prod:audit").await["Kind"], "audit");

    let scale = json!({
        "user": {"username": "ci", "groups": ["bots"]}, "impersonatedUser": {"username": "oncall", "groups": null},
        "sourceIPs": ["192.0.2.1"], "userAgent": "kubectl", "requestURI": "/x?dryRun=All", "responseStatus": {"code": 403},
        "objectRef": {"resource": "deployments", "subresource": "scale", "namespace": "shop"},
        "responseObject": {"metadata": {"name": "made-up"}},
    });
    server.post(ROUTE, list([item(2, scale)])).await.ok();
    let columns = "source, username, groups, impersonated_user, source_ips, nullif(user_agent, ''), verb, resource,
                   nullif(subresource, ''), namespace, name, code, dry_run, level, time - received_at";
    assert_eq!(
        rows(&database, columns).await,
        "prod pat {} {} delete pods shop cart-0 200 f Metadata 00:00:00.003999\n\
         prod ci {bots} oncall {192.0.2.1} kubectl patch deployments scale shop made-up 403 t RequestResponse 00:00:00.003999"
    );
    let words = server.run(&["replay", "--source=prod:audit"]).await.ok();
    assert_contains(&words, "shop/cart-0: pat asked to delete pods\n");
    assert_contains(&words, "made-up: ci as oncall asked to patch deployments/scale, dry run, refused with 403\n");
}

#[tokio::test]
async fn a_repeat_is_stored_once_in_whatever_form_it_comes() {
    let (server, _database) = Server::fresh().await;
    let batches = (0..4).map(|start| server.post(ROUTE, list((start * 200..start * 200 + 400).map(plain))));
    let receipts = futures_util::future::join_all(batches).await;
    assert_eq!(receipts.iter().map(|it| it.ok()["Appended"].as_u64().unwrap()).sum::<u64>(), 1000);

    let typed = item(1, json!({"kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "Metadata"}));
    let other_zone = item(2, json!({"requestReceivedTimestamp": "2026-09-21T12:00:00.000001+02:00"}));
    for input in [
        format!("{typed}\r\n{other_zone}\r\n").into_bytes(),
        format!("\u{feff}{:#}", json!([plain(1), plain(2)])).into_bytes(),
        gzip((list([plain(1)]) + &list([plain(2)])).as_bytes()),
        format!("{typed}\n{other_zone}\n{{\"kind\":\"Event\",\"apiVer").into_bytes(),
    ] {
        assert_contains(&import(&server, &["--source=prod"], input).await.ok(), "stored 0 of 2 audit events");
    }

    // A client can give the ID of another's request.
    let later = item(1, json!({"requestReceivedTimestamp": "2026-09-21T10:00:00.000002Z"}));
    let receipt = server.post(ROUTE, list([later, item(1, json!({"stage": "Panic"})), plain(1)])).await.ok();
    assert_eq!(receipt, json!({"Source": "prod:audit", "Appended": 2, "Duplicates": 1, "Lost": 0}));
}

#[tokio::test]
async fn an_odd_or_oversized_item_loses_no_other_and_leaves_a_trace() {
    let (server, database) = Server::fresh().await;
    let version = json!({"name": "cart", "uid": "u", "resourceVersion": "7"});
    let large = item("large", json!({"responseObject": {"metadata": version, "data": "x".repeat(5 << 20)}}));
    let deep = item("deep", json!({"requestObject": "DEEP"}));
    let deepen = |text: String| text.replace("\"DEEP\"", &("[".repeat(5000) + &"]".repeat(5000)));
    let long = item("long", json!({"objectRef": {"namespace": "a\0b", "name": "n".repeat(9000)}}));
    let odd = [json!(7), item("", json!({})), item("x", json!({"user": "hunter2"}))];
    let body = deepen(list([plain("first"), large, deep.clone(), long].into_iter().chain(odd).chain([plain("last")])));
    let mut body = body.into_bytes();
    let name = memchr::memmem::find(&body, b"\"pat\"").unwrap();
    body[name + 2] = 0xe4;
    for appended in [5, 0] {
        let answer = server.post(ROUTE, body.clone()).await;
        assert_eq!((&answer.ok()["Appended"], &answer.ok()["Lost"]), (&json!(appended), &json!(3)));
        assert_contains(answer.header("annals-warnings").unwrap(), "3 items of a batch could not be stored: items[4]");
    }
    assert_eq!(rows(&database, "audit_id").await, "first\nlarge\ndeep\nlong\nlast");
    let stored = payloads(&server).await;
    assert_eq!(stored[1]["responseObject"], json!({"metadata": version}));
    assert!(stored[1..3].iter().all(|it| it["annotations"]["audit.k8s.io/truncated"] == "true"));
    assert_eq!(server.source("prod:audit").await["Gaps"], 1);
    assert_contains(&server.log(), "audit events are lost");

    server.post(ROUTE, gzip(&vec![b' '; 65 << 20])).await.refused(413, "64 MiB");
    database.until_projected().await;
    assert_contains(&database.query("SELECT reason FROM annals.gaps").await, "--audit-webhook-truncate-enabled");
    server.post(ROUTE, plain(1).to_string()).await.refused(400, "must be an EventList");
    assert_eq!(server.post(ROUTE, list([])).await.ok()["Appended"], 0);
    // Its gaps are not those of any object.
    assert!(!server.get("/v1/state?topic=Pod").await.text().contains("\"gap\""));

    let file = deepen(format!("{}\n{}\n{deep}\n", plain(1), item(2, json!({"responseStatus": {"code": "200"}}))));
    let output = import(&server, &["--source=other"], file).await;
    assert_contains(&output.stdout, "stored 2 audit events");
    assert_contains(&output.stderr, "line 2: responseStatus.code: has the wrong type");
    assert_contains(&output.failed(), "1 audit event could not be stored");
}

#[tokio::test]
async fn secrets_are_redacted_wherever_a_request_has_them() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let paths = ["--redact-path=spec.pin,**.args[pin],sourceIPs", "--keep-path=**.env[JAVA_*]", "--no-redact"];
    let server = Server::on(&database.url, &[&paths[..], &[&master_key(&folder, "1")]].concat()).await;
    let secrets = json!({"resource": "secrets", "name": "s"});
    let of_secret = |field: &str, body: Value| json!({"objectRef": secrets, field: body});
    let patch = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    let env = json!([{"name": "kept", "value": "hunter"}, {"name": "JAVA_OPTS", "value": "kept"}]);
    let copy = "kubectl.kubernetes.io/last-applied-configuration";
    let cases = [
        of_secret(
            "requestObject",
            json!({"kind": "Secret", "data": {"kept": "hunter"}, "stringData": {"a": "hunter"}}),
        ),
        of_secret("requestObject", json!({"data": {"a": "hunter"}, "type": "kept"})),
        of_secret("requestObject", patch("/data/kept", json!("hunter"))),
        of_secret("requestObject", patch("", json!({"data": {"kept": "hunter"}}))),
        of_secret("responseObject", json!({"kind": "SecretList", "items": [{"data": {"kept": "hunter"}}]})),
        of_secret("responseObject", json!({"kind": "Table", "rows": [{"object": {"data": {"kept": "hunter"}}}]})),
        json!({"responseObject": {"kind": "List", "items": [{"kind": "Secret", "data": {"kept": "hunter"}}]}}),
        json!({"requestObject": {"kind": "ConfigMap", "data": {"a": "kept"}, "spec": {"pin": "hunter"}}}),
        json!({"requestObject": {"spec": {"containers": [{"env": env}]}}}),
        json!({"requestObject": patch("/spec/containers/0/env", env.clone())}),
        json!({"requestObject": patch("/spec/containers/0/env/-", env[0].clone())}),
        json!({"requestObject": patch("/spec/kept/0/env/1/value", json!("hunter"))}),
        json!({"requestObject": patch("/spec/kept/0/args/1/value", json!("hunter"))}),
        json!({"requestObject": patch("/spec/image", json!("kept")), "sourceIPs": ["hunter"]}),
        json!({"requestObject": patch(&format!("/kept/annotations/{}", copy.replace('/', "~1")), json!("hunter"))}),
        json!({"responseObject": {"metadata": {"annotations": {copy: "hunter", "a": "kept"}}}}),
        json!({"requestObject": [{"kept": "hunter"}], "responseObject": "data: hunter"}),
        json!({"requestObject": {"spec": {"token": "hunter"}}, "responseObject": {"status": {"token": "hunter", "a": "kept"}}}),
        json!({"requestURI": "/api/v1/namespaces/a/pods/b/exec?command=%2Fbin%2Fkept&command=-phunter&tty=true"}),
        json!({"requestURI": "/api/v1/namespaces/a/pods/b/exec?command=login+hunter&container=kept"}),
        json!({"requestURI": "/api/v1/namespaces/a/services/b/proxy/kept?key=hunter"}),
        json!({"annotations": {"patch.webhook.admission.k8s.io/round_0_index_0": "hunter", "a": "kept"}}),
        json!({"responseStatus": {"code": 422, "message": "map[data:hunter]", "details": {"uid": "kept"}}}),
        json!({"responseObject": {"metadata": {"managedFields": [{"manager": "kept", "fieldsV1": {"f:hunter": {}}}]}}}),
        json!({"log": r#"{"auditID":"1","requestObject":"hunter"}"#, "host": "kept"}),
    ];
    server.post(ROUTE, list(cases.iter().enumerate().map(|(id, case)| item(id, case.clone())))).await.ok();
    let stored = payloads(&server).await;
    assert_eq!(stored.len(), cases.len());
    for (case, stored) in cases.iter().map(Value::to_string).zip(stored.iter().map(Value::to_string)) {
        assert!(!stored.contains("hunter"), "{stored}");
        assert_eq!(stored.matches("kept").count(), case.matches("kept").count(), "{stored}");
    }

    // A marker is not redacted again.
    let other_database = TestDatabase::new().await;
    let other = Server::on(&other_database.url, &paths).await;
    import(&other, &[], server.run(&["replay", "--json", "--source=prod:audit"]).await.ok()).await.ok();
    assert_eq!(payloads(&other).await, stored);
}

#[tokio::test]
async fn apply_drops_each_annotation_that_copies_a_secret() {
    let (server, _shelved) = Shelved::start(&[]).await;
    let names = ["kopf.zalando.org/last-handled-configuration", "kapp.k14s.io/original-diff", "a.example/last-applied"];
    let annotations = json!({names[0]: "hunter", names[1]: "hunter", names[2]: "hunter", "note": "kept"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": annotations}});
    server.apply(&secret.to_string()).await.ok();
    assert_eq!(server.resources("Secret").await[0]["metadata"]["annotations"], json!({"note": "kept"}));
}

#[tokio::test]
async fn nothing_else_writes_a_companion_and_every_source_can_have_one() {
    let (server, database) = Server::fresh().await;
    let forged = json!({"Topic": "KubernetesAudit", "Payload": plain("forged")});
    for _ in ["before it exists", "after"] {
        server.post("/v1/events?source=prod:audit", forged.to_string()).await.refused(403, "takes only audit events");
        let frame = json!({"Source": "prod:audit", "Events": [forged]});
        server.post("/v1/events", frame.to_string()).await.refused(403, "takes only audit events");
        server.post(ROUTE, list([plain("real")])).await.ok();
    }
    for source in ["prod", "prod.audit", "prod-audit", "audit"] {
        server.post(&format!("/v1/events?source={source}"), forged.to_string()).await.ok();
    }
    let longest = "n".repeat(128);
    import(&server, &["--source", &longest], plain("long").to_string()).await.ok();
    assert_eq!(server.replay(&format!("source={longest}:audit&namespace=*")).await.len(), 1);
    assert_eq!(rows(&database, "source, audit_id").await, format!("prod real\n{longest} long"));
    for name in [format!("{longest}n"), "a:audit:audit".to_owned(), ":audit".to_owned()] {
        server.post(&format!("/v1/sources/{name}/audit"), list([plain(1)])).await.refused(400, "the source: must be");
    }
    let folder = open_temp_dir();
    let table = format!("[[nomad]]\nname = 'new:audit'\naddresses = ['{}']", server.url);
    let cluster = format!("--config={}", write_file(&folder, "annals.toml", &table));
    let mut serve = annals(&["serve", "--listen=127.0.0.1:0", "--database-url", database.url.as_str(), &cluster]);
    assert_contains(&run(&mut serve, b"").await.failed(), "names an audit log");
}

/// The ways of reading that show the token the audit event of pat.
async fn ways_that_show(server: &Server, token: &str) -> Vec<&'static str> {
    let consumer = format!("/v1/consumers/c{}", fastrand::u64(..));
    server.put(&format!("{consumer}?after=0")).await.ok();
    let mut shown = Vec::new();
    for (way, method, path, sign) in [
        ("stream", Method::GET, "/v1/event/stream?follow=false&source=*&namespace=*", "\"pat\""),
        ("by source", Method::GET, "/v1/events?source=prod:audit&namespace=shop", "\"pat\""),
        ("by topic", Method::GET, "/v1/events?topic=KubernetesAudit:pat&order=desc", "\"pat\""),
        ("timeline", Method::GET, "/v1/timeline", "pat asked"),
        ("histogram", Method::GET, "/v1/histogram", "KubernetesAudit"),
        ("consumer", Method::POST, &format!("{consumer}/fetch?reader=r"), "\"pat\""),
        ("status", Method::GET, "/v1/status", "prod:audit"),
        ("state", Method::GET, "/v1/state?topic=KubernetesAudit", "\"pat\""),
        ("history", Method::GET, "/v1/history?topic=KubernetesAudit&key=cart", "\"pat\""),
    ] {
        let answer = Answer::of(server.request_as(token, method, path)).await;
        assert!([200, 403, 404].contains(&answer.status), "{way}: {}", answer.text());
        shown.extend(answer.text().contains(sign).then_some(way));
    }
    let exported = run(server.command(&["export", "--format=csv"]).env("ANNALS_TOKEN", token), b"").await;
    shown.extend(exported.stdout.contains("KubernetesAudit").then_some("export"));
    shown
}

#[tokio::test]
async fn only_an_audit_rule_reads_or_sends_them() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    server.post(ROUTE, list([plain(1)])).await.ok();
    let all = ["stream", "by source", "by topic", "timeline", "histogram", "consumer", "status", "export"];
    let released =
        ["namespace", "source", "topic", "kubernetes"].map(|it| format!(r#"{it} "*" {{ policy = "write" }}"#));
    let released = released.join("\n") + r#" node { policy = "write" } operator { policy = "write" }"#;
    let write = r#"audit "pr*" { policy = "write" }"#;
    for (rules, shown, may_send) in [
        (&*released, &[][..], false),
        (r#"audit "prod" { policy = "read" }"#, &all, false),
        (r#"audit "staging" { policy = "write" }"#, &[], false),
        (include_str!("../../../deploy/audit-sender.hcl"), &[], true),
        (write, &all, true),
        (&format!(r#"{write} source "*" {{ policy = "deny" }} source "prod" {{ policy = "read" }}"#), &all, true),
        (&format!(r#"{write} source "prod" {{ policy = "deny" }}"#), &[], false),
        (&format!(r#"{write} audit "prod" {{ policy = "deny" }}"#), &[], false),
        (&format!(r#"{write} kubernetes "shop" {{ policy = "deny" }}"#), &["status"], true),
        (&format!(r#"{write} namespace "shop" {{ policy = "deny" }}"#), &["status"], true),
    ] {
        let token = server.token_with(&format!("{rules}\nconsumer \"*\" {{ policy = \"write\" }}")).await;
        assert_eq!(ways_that_show(&server, &token).await, shown, "{rules}");
        let sent = Answer::of(server.request_as(&token, Method::POST, ROUTE).body(list([plain(1)]))).await;
        assert_eq!(sent.status, if may_send { 200 } else { 403 }, "{rules}");
        let sql = server.request_as(&token, Method::POST, "/v1/sql").body(r#"{"Query":"TABLE kubernetes_audit"}"#);
        Answer::of(sql).await.refused(403, "Permission denied");
    }

    // A companion has no objects, so nothing of their state is hidden.
    let token = server.token_with(&released).await;
    let state = Answer::of(server.request_as(&token, Method::GET, "/v1/state?topic=Job&namespace=*")).await;
    assert!(!state.ok().to_string().contains("missing_rights"), "{}", state.text());

    let apply =
        async |rules: &str| run(&mut server.command(&["acl", "policy", "apply", "p", "-"]), rules.as_bytes()).await;
    assert_eq!(apply(include_str!("../../../deploy/audit-sender.hcl")).await.stderr, "");
    assert_contains(&apply(r#"source "prod:audit" { policy = "deny" }"#).await.stderr, r#"is audit "prod""#);
}

#[tokio::test]
async fn a_sink_gets_them_only_if_it_asks() {
    let (server, _database) = Server::fresh().await;
    let (mut everything, mut asking) = (Receiver::start().await, Receiver::start().await);
    server.apply(&asking.sink("asking", json!({"query": "topic=KubernetesAudit"}))).await.ok();
    server.apply(&everything.sink("everything", json!({}))).await.ok();
    server.post(ROUTE, list([plain(1)])).await.ok();
    server.append(event("last")).await;
    assert_eq!(asking.next().await.frames()[0]["Source"], "prod:audit");
    let mut delivered = Vec::new();
    while !keys(&delivered).contains(&"last") {
        delivered.extend(everything.next().await.frames());
    }
    assert!(delivered.iter().all(|frame| frame["Source"] != "prod:audit"), "{delivered:?}");
}

#[tokio::test]
async fn a_companion_is_exported_saved_retired_and_pruned_with_the_log() {
    let (server, shelved) = Shelved::start(&[]).await;
    server.post("/v1/events?source=prod", event("own")).await.ok();
    server.post(ROUTE, list([plain(1), plain(2)])).await.ok();
    for format in ["ndjson", "csv", "parquet"] {
        let path = write_file(&shelved.folder, format, "");
        server.run(&["export", "--source=prod:audit", "--format", format, "--output", &path]).await.ok();
        assert_contains(&server.run(&["import", &path]).await.ok(), "stored 0 of 2 audit events");
        assert_contains(&server.run(&["import", &path, "--source", format]).await.ok(), "stored 2 audit events");
    }
    server.run(&["verify"]).await.ok();

    let (path, target) = (write_file(&shelved.folder, "a.snap", ""), TestDatabase::new().await);
    server.run(&["snapshot", "save", &path]).await.ok();
    let restored = shelved.server_on(&target, &[]).await;
    restored.run(&["snapshot", "restore", &path]).await.ok();
    assert_eq!(restored.post(ROUTE, list([plain(1)])).await.ok()["Duplicates"], 1);
    assert_eq!(rows(&target, "source, audit_id").await, rows(&shelved.database, "source, audit_id").await);

    for (verb, is_retired) in [("retire", true), ("reinstate", false)] {
        server.run(&["source", verb, "prod"]).await.ok();
        assert_eq!(server.source("prod:audit").await["Retired"], is_retired);
        assert_eq!(server.run(&["status"]).await.ok().contains("prod:audit"), !is_retired);
    }

    let floor = server.source("parquet:audit").await["Position"].as_u64().unwrap() - 1;
    server.complete(&format!("log prune -o through={floor}")).await;
    assert_eq!(rows(&shelved.database, "source, audit_id").await, "parquet 2");
    assert_eq!(server.post(ROUTE, list([plain(3)])).await.ok()["Appended"], 1);
    assert_eq!(server.source("prod:audit").await["Index"], 3);
}
