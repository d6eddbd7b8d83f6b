//! `serve --seal`, and who gets the values back.

use reqwest::Method;
use serde_json::{Value, json};

use super::nomad::frame;
use super::version;
use crate::support::*;

const SECRET: &str = "hunter2";

fn deployment(clock: &str, namespace: &str, value: &str) -> String {
    let containers = json!([{"name": "app", "env": [{"name": "PASSWORD", "value": value}]}]);
    let spec = json!({"spec": {"template": {"spec": {"containers": containers}}}});
    version(clock, "Modified", "Deployment", &format!("{namespace}/web"), spec)
}

fn job() -> String {
    let task =
        json!({"Env": {"PIN": 7_654_321}, "Artifacts": [{"GetterSource": format!("https://me:{SECRET}@host/a")}]});
    frame(1, "Job", "web", json!({"TaskGroups": [{"Tasks": [task]}]}))
}

async fn record(server: &Server, frames: String) -> Value {
    server.post("/v1/events?redact=true", frames).await.ok()
}

#[tokio::test]
async fn a_sealed_value_is_nowhere_in_clear_and_outlives_its_row() {
    let (server, shelved) = Shelved::start(&["--seal", "--retain-views=1y"]).await;
    let mut receiver = Receiver::start().await;
    let sink = receiver.sink("all", json!({"query": "source=east"}));
    run(&mut server.command(&["apply", "-f", "-"]), sink.as_bytes()).await.ok();
    record(&server, deployment("01:00", "shop", "hunter2-old") + &deployment("02:00", "shop", "hunter2-new")).await;
    let through = position(&record(&server, job()).await);
    let delivered = receiver.next().await.json().to_string();
    server.complete(&format!("log prune -p disk -o through={through}")).await;

    let sql = "SELECT payload::text FROM annals.all_events UNION ALL SELECT it::text FROM annals.changes it";
    let copies =
        [delivered, shelved.database.query(sql).await, server.run(&["replay", "--source=*", "--json"]).await.ok()];
    for copy in copies {
        assert!(copy.contains("+sealed+") && !copy.contains(SECRET) && !copy.contains("7654321"), "{copy}");
    }
    // An answer about objects has only the markers, which show that the value has changed.
    let history = server.run(&["history", "deploy/web", "--json"]).await.ok();
    assert!(
        !history.contains("sealed") && json_lines(&history)[1]["Changes"].to_string().contains("env[PASSWORD].value"),
        "{history}"
    );
    for path in ["/v1/kubernetes/prod/now/apis/apps/v1/deployments", "/v1/job/web?region=east", "/v1/state?topic=Job"] {
        let answer = server.get(path).await.ok().to_string();
        assert!(answer.contains("redacted+") && !answer.contains("sealed"), "{answer}");
    }

    assert_contains(
        &server.run(&["get", "deploy/web", "--reveal", "--at=2026-01-01T01:00Z"]).await.ok(),
        "\"hunter2-old\"",
    );
    let revealed: Value = server.run(&["get", "job/web", "--reveal"]).await.ok().parse().unwrap();
    assert_eq!(revealed, frames(&job())[0]["Events"][0]["Payload"]["Job"]);
}

#[tokio::test]
async fn only_the_capability_reveals_and_each_reveal_is_an_event() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let mut server = Server::on(&database.url, &["--acl", "--seal", &master_key(&folder, "1")]).await;
    server.token = server.post("/v1/acl/bootstrap", "").await.ok()["SecretID"].as_str().unwrap().to_owned();
    record(&server, deployment("01:00", "default", SECRET) + &deployment("01:00", "bank", "hunter2-bank") + &job())
        .await;
    let reveal = async |token: &str, route: &str| {
        Answer::of(server.request_as(token, Method::GET, &format!("/v1/{route}&reveal=true"))).await
    };
    let [in_kubernetes, in_nomad] = ["state?topic=Deployment&namespace=default", "recover?topic=Job&key=web"];

    let everything =
        r#"kubernetes "*" { policy = "write" } namespace "*" { policy = "write" capabilities = ["read-secret"] }"#;
    let reader = server.token_with(everything).await;
    reveal(&reader, in_kubernetes).await.refused(403, "lacks reveal-recorded in kubernetes");
    reveal(&reader, in_nomad).await.refused(403, "lacks reveal-recorded in namespace");
    let rule = |block: &str| {
        format!(r#"{everything} {block} "default" {{ policy = "read" capabilities = ["reveal-recorded"] }}"#)
    };
    let [of_kubernetes, of_nomad] =
        [server.token_with(&rule("kubernetes")).await, server.token_with(&rule("namespace")).await];
    reveal(&of_kubernetes, in_nomad).await.refused(403, "reveal-recorded");
    reveal(&of_nomad, in_kubernetes).await.refused(403, "reveal-recorded");
    reveal(&of_kubernetes, "state?topic=Deployment").await.refused(403, r#"in kubernetes \"bank\""#);
    let reveals = async || server.replay("source=annals&namespace=*&topic=Reveal").await;
    assert_eq!(reveals().await, [Value::Null; 0]);

    assert_contains(reveal(&of_kubernetes, in_kubernetes).await.text(), SECRET);
    assert_contains(reveal(&of_nomad, in_nomad).await.text(), SECRET);
    let logged = reveals().await;
    let accessor =
        Answer::of(server.request_as(&of_nomad, Method::GET, "/v1/acl/token/self")).await.ok()["AccessorID"].take();
    let Value::Object(payload) = &events(&logged[1])[0]["Payload"] else { panic!("{logged:?}") };
    assert_eq!((logged.len(), keys(&logged), &logged[1]["Actor"]), (2, vec!["web", "web"], &accessor));
    assert_eq!([&payload["Source"], &payload["Kind"], &payload["Values"]], [&json!("east"), &json!("Job"), &json!(2)]);

    // A seal that is copied into a namespace where the token may reveal does not open there.
    let stored = server.replay("source=prod&namespace=bank").await.remove(0);
    let seal = events(&stored)[0].pointer("/Payload/spec/template/spec/containers/0/env/0/value").unwrap();
    record(&server, deployment("02:00", "default", seal.as_str().unwrap())).await;
    let copied = reveal(&of_kubernetes, in_kubernetes).await.ok().to_string();
    assert!(copied.contains("has markers") && !copied.contains(SECRET), "{copied}");
}

#[tokio::test]
async fn turning_seals_on_changes_no_object_and_repeats_no_import() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let refused =
        run(&mut annals(&["serve", "--seal", "--listen=127.0.0.1:0", "--database-url", database.url.as_str()]), b"")
            .await;
    assert_contains(&refused.failed(), "--seal needs the log's master key");
    let key = master_key(&folder, "1");
    let [bare, sealing] =
        [Server::on(&database.url, &[&key]).await, Server::on(&database.url, &[&key, "--seal"]).await];
    record(&bare, deployment("01:00", "shop", SECRET) + &job()).await;
    assert_contains(&bare.run(&["get", "job/web", "--reveal"]).await.failed(), "not sealed");
    assert_eq!(record(&sealing, job()).await["Duplicates"], 1);
    record(&sealing, deployment("02:00", "shop", SECRET)).await;
    assert_eq!(bare.run(&["changes", "--since=2026-01-01T01:30Z", "--json"]).await.ok(), "");
    record(&sealing, deployment("03:00", "shop", "hunter2-new")).await;
    assert_contains(&bare.run(&["changes", "--since=2026-01-01T01:30Z"]).await.ok(), "PASSWORD");

    // Any server with the key opens what another has sealed.
    assert_contains(&bare.run(&["recover", "deploy/web", "--reveal"]).await.ok(), "value: hunter2-new");
    let keyless = Server::on(&database.url, &[]).await;
    assert_contains(&keyless.run(&["get", "deploy/web", "--reveal"]).await.failed(), "need the master key");
}
