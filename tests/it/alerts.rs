//! Alerts. `peers::alertmanager` has a real crash loop, and a real Alertmanager.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::support::*;

const SHIPPED: &str = include_str!("../../deploy/annals-alerts.yaml");

pub fn alert(name: &str, spec: Value) -> String {
    format!("{}\n", json!({"apiVersion": "annals/v1", "kind": "Alert", "metadata": {"name": name}, "spec": spec}))
}

fn payment(namespace: &str) -> String {
    format!(
        "{}\n",
        json!({"Topic": "Payment", "Type": "Declined", "Key": "p", "Namespace": namespace, "Payload": {"n": 1}})
    )
}

pub async fn notices(server: &Server) -> Vec<Value> {
    let frames = server.replay("source=annals&namespace=*&topic=Alert").await;
    let notice = |event: &Value| {
        assert_eq!(event["Type"], event["Payload"]["State"]);
        event["Payload"].clone()
    };
    frames.iter().flat_map(events).map(notice).collect()
}

/// As in `+a:shop`, with `-` for one that is resolved and `=` for a repeat.
fn brief(notices: &[Value]) -> String {
    let brief = |it: &Value| {
        let sign = if it["Repeat"] == true {
            "="
        } else if it["State"] == "Firing" {
            "+"
        } else {
            "-"
        };
        let values = it["Group"].as_object().unwrap().values().map(|value| format!(":{}", value.as_str().unwrap()));
        format!("{sign}{}{}", it["Name"].as_str().unwrap(), String::from_iter(values))
    };
    Vec::from_iter(notices.iter().map(brief)).join(" ")
}

/// Waits for as many notices as are expected, and compares them.
async fn until_notices(server: &Server, expected: &str) -> Vec<Value> {
    until(expected, async || notices(server).await.len() >= expected.split(' ').count()).await;
    let found = notices(server).await;
    assert_eq!(brief(&found), expected);
    found
}

async fn try_out(server: &Server, manifests: &str, flags: &[&str]) -> Output {
    run(server.command(&["alert", "test", "-f", "-"]).args(flags), manifests.as_bytes()).await
}

#[tokio::test]
async fn each_group_fires_once_and_is_resolved_once_although_the_leader_is_killed() {
    let ((mut first, database), mut receiver) = (Server::fresh().await, Receiver::start().await);
    let spec = json!({"query": "topic=Payment&type=Declined", "count": 3, "within": "1h", "groupBy": ["Namespace"], "labels": {"team": "pay"}});
    first.apply(&alert("a", spec.clone())).await.ok();
    let old = json!({"Time": "2020-01-01T00:00:00Z", "Events": vec![payment("old").parse::<Value>().unwrap(); 5]});
    let last =
        position(&first.append(format!("{old}{}{}", payment("bank").repeat(2), payment("shop").repeat(5))).await);
    let fired = until_notices(&first, "+a:shop").await.remove(0);
    assert_eq!(
        (&fired["Summary"], &fired["Details"]["Position"]),
        (&json!("3 matching events within 1h (Namespace=shop)"), &json!(last - 2))
    );
    first.append(payment("cafe").repeat(2)).await;
    first.kill().await;

    let second = Server::on(&database.url, &[]).await;
    second.append(payment("shop") + &payment("bank") + &payment("cafe")).await;
    until_notices(&second, "+a:shop +a:bank +a:cafe").await;
    assert_contains(&second.run(&["alert", "list"]).await.ok(), "default/a  3 firing  3 matching events within 1h");

    // An Alertmanager is told of all that fires, and of nothing else.
    second
        .apply(
            &receiver
                .sink("am", json!({"format": "alertmanager", "query": r#"filter=Payload.Group.Namespace == "shop""#})),
        )
        .await
        .ok();
    let told = receiver.next().await.frames();
    assert_eq!((told.len(), &told[0]["labels"]), (1, &json!({"alertname": "a", "namespace": "shop", "team": "pay"})));

    // A summary leaves the groups as they are, and another condition starts afresh.
    second.apply(&alert("a", json!({"summary": "declines"}))).await.ok();
    second.append(payment("inn").repeat(3)).await;
    assert_eq!(
        until_notices(&second, "+a:shop +a:bank +a:cafe +a:inn").await[3]["Summary"],
        "declines (Namespace=inn)"
    );
    second.apply(&alert("a", json!({"count": 1, "within": "1s"}))).await.ok();
    second.append(payment("inn")).await;
    until("all are resolved", async || notices(&second).await.len() == 10).await;
    let mut rest = notices(&second).await.split_off(4);
    rest.sort_by_key(|it| it["Since"].to_string());
    assert_eq!(brief(&rest), "-a:shop -a:bank -a:cafe -a:inn +a:inn -a:inn");
    let resolved = receiver.next().await.frames().remove(0);
    assert!(
        resolved["labels"] == told[0]["labels"]
            && resolved["endsAt"].as_str().unwrap().parse::<DateTime<Utc>>().unwrap() < Utc::now()
    );
    assert_eq!(second.get("/v1/alerts").await.ok()[0]["Firing"], json!([]));
}

#[tokio::test]
async fn notices_that_were_stored_and_not_appended_come_once() {
    let (mut first, database) = Server::fresh().await;
    first.apply(&alert("a", json!({"query": "topic=Payment", "within": "1h"}))).await.ok();
    database.refuse_events_with_key("a").await;
    first.append(payment("shop")).await;
    until("it fires", async || first.get("/v1/alerts").await.ok()[0]["Firing"] != json!([])).await;
    first.kill().await;
    database.accept_all_events().await;
    let second = Server::on(&database.url, &[]).await;
    until_notices(&second, "+a").await;
    second.run(&["delete", "Alert/a"]).await.ok();
    until_notices(&second, "+a -a").await;
}

#[tokio::test]
async fn live_firing_equals_the_test_on_the_same_events() {
    let (seed, (mut server, database)) =
        (std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap()), Server::fresh().await);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut manifests = String::new();
    for number in 0..40 {
        let query =
            ["topic=T", "topic=T&type=x", "topic=U&topic=T:k1", "filter=Payload.n > 1", "topic=*&q=k2"][rng.usize(..5)];
        let group = [json!([]), json!(["Key"]), json!(["Type", "Payload.n"])][rng.usize(..3)].clone();
        let time = format!("{}ms", rng.u32(1000..1600));
        let mut spec = json!({"query": query, "groupBy": group, "maxGroups": rng.usize(1..8), "repeat": rng.bool().then_some("1s")});
        // Without groups, an absence counts from the Alert's start, which the test takes from `--since`.
        if rng.u8(..3) == 0 && group != json!([]) {
            spec["absent"] = time.into();
        } else {
            (spec["count"], spec["within"]) = (rng.usize(1..5).into(), time.into());
        }
        manifests += &alert(&format!("a{number}"), spec);
    }
    server.apply(&manifests).await.ok();
    let since = format!("--since={}", Utc::now().to_rfc3339());
    for step in 0..60 {
        let event = |rng: &mut fastrand::Rng| {
            let (topic, kind) = (["T", "U"][rng.usize(..2)], ["x", "y"][rng.usize(..2)]);
            json!({"Topic": topic, "Type": kind, "Key": format!("k{}", rng.u8(..5)), "Payload": {"n": rng.u8(..4)}})
        };
        let time = (rng.u8(..10) == 0).then(|| Utc::now() - TimeDelta::hours(1));
        server
            .append(
                json!({"Time": time, "Events": Vec::from_iter((0..rng.usize(1..4)).map(|_| event(&mut rng)))})
                    .to_string(),
            )
            .await;
        // The pauses are a part of the input.
        tokio::time::sleep(std::time::Duration::from_millis(if rng.u8(..20) == 0 { 1200 } else { rng.u64(..60) }))
            .await;
        if step == 30 {
            server.kill().await;
            server = Server::on(&database.url, &[]).await;
        }
    }
    // Once this has fired and is resolved, all that was due before is in the log.
    server.apply(&alert("end", json!({"query": "topic=End", "within": "2s"}))).await.ok();
    server.append(r#"{"Topic":"End"}"#).await;
    until("the end", async || brief(&notices(&server).await).contains("-end")).await;
    let mut live = notices(&server).await;
    let end = live.iter().rfind(|it| it["Name"] == "end").unwrap()["Time"].as_str().unwrap().to_owned();
    live.retain(|it| it["Name"] != "end" && it["Time"].as_str().unwrap() <= &*end);
    let tested = try_out(&server, &manifests, &["--json", &since, &format!("--until={end}")]).await.ok();
    let mut tested: Vec<Value> = serde_json::from_str(&tested).unwrap();
    for notices in [&mut live, &mut tested] {
        notices.sort_by_key(|it| it["Name"].to_string());
    }
    assert!(live.len() > 200 && ["+", "-", "=", "overflow"].iter().all(|sign| brief(&live).contains(sign)));
    let difference = live.iter().zip(&tested).find(|(live, tested)| live != tested);
    assert_eq!((difference, live.len()), (None, tested.len()), "seed {seed}");
}

#[tokio::test]
async fn an_absence_a_query_and_a_stopped_recording_fire() {
    let folder = open_temp_dir();
    let unreachable = format!("--nomad=prod=http://127.0.0.1:{}", free_ports());
    let mut server = Server::in_directory(&folder.path().join("data"), &[&unreachable]).await;
    server.apply(&alert("quiet", json!({"query": "topic=Beat", "absent": "1s"}))).await.ok();
    until_notices(&server, "+quiet").await;
    server.append(r#"{"Topic":"Beat"}"#).await;
    until_notices(&server, "+quiet -quiet +quiet").await;

    let sql = "SELECT namespace, count(*) AS n FROM events WHERE topic = 'Payment' GROUP BY 1 HAVING count(*) = 2";
    server.apply(&alert("rows", json!({"sql": sql, "interval": "1s"}))).await.ok();
    server.append(payment("shop").repeat(2) + &payment("bank")).await;
    let mut expected = "+quiet -quiet +quiet +rows:shop".to_owned();
    assert_eq!(until_notices(&server, &expected).await[3]["Details"]["Text"], "n = 2");
    server.append(payment("shop")).await;
    expected += " -rows:shop";
    until_notices(&server, &expected).await;
    server.apply(&alert("rows", json!({"sql": "SELECT * FROM nowhere"}))).await.ok();
    expected += " +rows:failing";
    assert_contains(
        until_notices(&server, &expected).await[5]["Details"]["Text"].as_str().unwrap(),
        "\"nowhere\" does not exist",
    );

    server.apply(&SHIPPED.replace("within: 2m", "within: 1s")).await.ok();
    expected += " +recording-stopped:prod";
    assert_contains(until_notices(&server, &expected).await[6]["Details"]["Text"].as_str().unwrap(), "refused");

    let cut = "SELECT 'noisy'::text AS service FROM generate_series(1, 1001)";
    server.apply(&alert("rows", json!({"sql": cut}))).await.ok();
    until_notices(&server, &(expected + " -rows:failing +rows:overflow +rows:noisy")).await;
    for query in ["source=prod", "topic=Job", "type=Firing"] {
        let spec = json!({"format": "alertmanager", "url": "http://127.0.0.1:1", "query": query});
        let sink = json!({"apiVersion": "annals/v1", "kind": "Sink", "metadata": {"name": "s"}, "spec": spec});
        assert_contains(&server.apply(&sink.to_string()).await.failed(), "gets only Alerts");
    }
    server.stop().await;
}

#[tokio::test]
async fn the_shipped_alerts_are_silent_on_an_import_and_a_test_finds_its_crash_loop() {
    let (server, database) = Server::fresh().await;
    server.apply(SHIPPED).await.ok();
    server.run(&["import", INCIDENT]).await.ok();
    let binding = |name: &str, role: &str, time: DateTime<Utc>| {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": "5", "creationTimestamp": time});
        let object = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": role}});
        json!({"Time": time, "Source": "c", "Events": [{"Topic": "ClusterRoleBinding", "Type": "Added", "Key": name, "Payload": object}]}).to_string()
    };
    database.until_projected().await;
    server.append(binding("first", "view", Utc::now() - TimeDelta::hours(3))).await;
    let (old, now) = (Utc::now() - TimeDelta::hours(2), Utc::now());
    server
        .append(
            binding("old", "cluster-admin", old)
                + &binding("viewer", "view", now)
                + &binding("mallory", "cluster-admin", now),
        )
        .await;
    until_notices(&server, "+cluster-admin-binding:ClusterRoleBinding:mallory::c").await;

    let tested = try_out(&server, SHIPPED, &["--since=2026-01-01"]).await.ok();
    for part in ["a workload keeps crashing", "suspect: ConfigMap", "cluster-admin-binding would have fired 2 times"] {
        assert_contains(&tested, part);
    }
    let backoffs = alert("b", json!({"query": "topic=Pod&q=CrashLoopBackOff", "within": "1m"}));
    let ignored = try_out(&server, &backoffs, &["--since=2026-01-01"]).await;
    assert!(ignored.stdout.contains("fired 0 times") && ignored.stderr.contains("add --own-times"), "{ignored:?}");
    assert_contains(&try_out(&server, &backoffs, &["--since=2026-01-01", "--own-times"]).await.ok(), "resolved");
}

#[tokio::test]
async fn an_alert_is_checked_and_needs_management() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    for (spec, cause) in [
        (json!({}), "spec.query: is required"),
        (json!({"query": "topics=T"}), "spec.query"),
        (json!({"query": "topic=T", "count": 0}), "spec.count: must be a whole number from 1 to 10000"),
        (
            json!({"query": "topic=T", "count": 1000, "maxGroups": 101}),
            "spec.maxGroups: must be a whole number from 1 to 100",
        ),
        (json!({"query": "topic=T", "within": "1y"}), "spec.within: must be from 1s to 31d"),
        (json!({"query": "topic=T", "groupBy": ["namespace"]}), "spec.groupBy[0]"),
        (json!({"query": "topic=T", "absent": "1m", "count": 2}), "spec.count: does not go with absent"),
        (json!({"query": "topic=T", "silence": {"until": "2h"}}), "spec.silence.until"),
        (json!({"query": "topic=T", "for": "1m"}), "unknown field"),
        (json!({"watch": "problems", "kinds": ["crashloop"]}), "\"crashloop\" is no kind of problem"),
        (json!({"watch": "problems", "query": "type=x"}), "use topic, q or kinds"),
        (json!({"sql": "SELECT 1", "repeat": "5s"}), "spec.repeat: must be at least the interval"),
        (json!({"sql": "SELECT 1"}), "SQL is off"),
    ] {
        assert_contains(&server.apply(&alert("a", spec.clone())).await.failed(), cause);
        assert_contains(&try_out(&server, &alert("a", spec), &[]).await.failed(), cause);
    }

    let large =
        |number| alert(&format!("large{number}"), json!({"query": "topic=T", "groupBy": ["Key"], "maxGroups": 10_000}));
    assert_contains(
        &server.apply(&String::from_iter((0..26).map(large))).await.stderr,
        "is inactive: all Alerts together",
    );
    server.run(&["delete", "Alert/large0", "Alert/large1"]).await.ok();

    // As a release stored it, for any writer.
    let manifest = alert("a", json!({"query": "topic=Payment"}));
    server.apply(&manifest).await.ok();
    server.stop().await;
    let uid =
        database.object_value("a").await.parse::<Value>().unwrap()["metadata"]["uid"].as_str().unwrap().to_owned();
    database.replace_in_objects(&uid, &uuid::Uuid::new_v4().to_string()).await;
    let token = server.token.clone();
    let mut server = Server::on(&database.url, &["--acl"]).await;
    server.token = token;
    server.append(payment("unheard")).await;
    assert_contains(
        &server.run(&["alert", "list"]).await.ok(),
        "inactive  nothing: it was stored before annals knew the kind",
    );
    server.apply(&manifest).await.ok();
    let at = position(&server.append(payment("heard")).await);
    assert_eq!(until_notices(&server, "+a").await[0]["Details"]["Position"], at);

    server.token = server.token_with(r#"namespace "*" { policy = "write" } source "*" { policy = "read" } topic "*" { policy = "read" } operator { policy = "write" }"#).await;
    assert_contains(&server.apply(&alert("b", json!({"query": "topic=T"}))).await.failed(), "needs a management token");
    assert_contains(&server.run(&["alert", "list"]).await.failed(), "Permission denied");
    assert!(!server.run(&["replay", "--source=annals", "--json"]).await.stdout.contains("Firing"));
}
