//! Who did it: by the audit log, by the field manager, or not at all.

use serde_json::{Value, json};

use super::play::{Play, config, object, pod, rows};
use crate::support::*;

const FIELDS: [&str; 3] = ["Key", "Actor", "Evidence"];

fn without_bodies() -> Value {
    json!({"level": "Metadata", "responseObject": null})
}

/// One trap for each ConfigMap.
fn traps() -> Play {
    let names = ["plain", "repeated", "unlogged", "dry", "refused", "timed", "crowded", "masked", "gone", "in-gap"];
    let mut play = Play::listing(&names.map(|name| config(name, "0")));
    play.patch("ann", config("plain", "1"));

    let written = play.wait(10).patch("ann", config("repeated", "1"));
    play.wait(1).request("bob", "patch", &written, json!({}));
    let written = play.wait(10).write("Modified", config("unlogged", "1"));
    play.wait(1).request("bob", "patch", &written, json!({}));

    let written = play.wait(10).write("Modified", config("dry", "1"));
    play.request("bob", "patch", &written, json!({"requestURI": "/api/v1/namespaces/shop/configmaps/dry?dryRun=All"}));
    let written = play.wait(10).write("Modified", config("refused", "1"));
    play.request("bob", "patch", &written, json!({"responseStatus": {"code": 403}, "responseObject": null}));

    let written = play.wait(10).write("Modified", config("timed", "1"));
    play.request("ann", "patch", &written, without_bodies());
    play.wait(10).request("bob", "patch", &config("crowded", "1"), without_bodies());
    let written = play.wait(1).write("Modified", config("crowded", "1"));
    play.request("ann", "patch", &written, without_bodies());

    let written = play.wait(10).write("Modified", config("masked", "1"));
    play.request("ann", "patch", &written, json!({"impersonatedUser": {"username": "root"}}));
    let written = play.wait(10).write("Deleted", config("gone", "0"));
    play.request(
        "ann",
        "delete",
        &written,
        json!({"responseObject": null, "responseStatus": {"details": {"uid": "ConfigMap-gone"}}}),
    );

    let first = play.wait(10).version(config("in-gap", "1"));
    play.request("bob", "patch", &first, json!({}));
    let second = play.wait(10).version(config("in-gap", "2"));
    play.request("ann", "patch", &second, json!({}));
    play.wait(10).gap("ConfigMap");
    play.write("Modified", second);
    play
}

#[tokio::test]
async fn the_audit_log_gives_the_same_names_before_and_after_and_none_that_is_wrong() {
    let play = traps();
    let expected = [
        "plain | ann | exact",
        "repeated | ann | exact",
        "unlogged |  | none",
        "dry |  | none",
        "refused |  | none",
        "timed | ann | name_and_time",
        "crowded |  | none",
        "masked | root | exact",
        "gone | ann | exact",
        "in-gap |  | none",
    ];
    let (after, _database) = play.serve().await;
    assert_eq!(rows(&after, "changes", &FIELDS).await, expected);
    let table = after.run(&["changes", "--actor=ann"]).await.ok();
    assert!(table.contains("  ann (probably)  ") && table.contains("  root (really ann)  "), "{table}");

    // One event at a time and backwards, so that a name which comes first has to be taken back.
    let (before, _database) = Server::fresh().await;
    let (early, late) = play.audit.split_at(3);
    before
        .post("/v1/sources/prod/audit", format!(r#"{{"kind":"EventList","items":[{}]}}"#, early.join(",")))
        .await
        .ok();
    play.send_frames(&before).await;
    for event in late.iter().rev() {
        before.post("/v1/sources/prod/audit", format!(r#"{{"kind":"EventList","items":[{event}]}}"#)).await.ok();
        before.get("/v1/changes?limit=1").await.ok();
    }
    assert_eq!(rows(&before, "changes", &FIELDS).await, expected);
}

#[tokio::test]
async fn without_an_audit_log_only_a_field_manager_that_has_just_written_is_named() {
    let managed = |data: Value, entries: &[(&str, &str)]| {
        let entries = Vec::from_iter(
            entries.iter().map(|(manager, time)| json!({"manager": manager, "operation": "Update", "time": time})),
        );
        object("ConfigMap", "c", json!({"metadata": {"managedFields": entries}, "data": data}))
    };
    let helm = ("helm", "2026-01-01T00:00:00Z");
    let mut play = Play::listing(&[managed(json!({"a": "1", "b": "1"}), &[helm])]);
    let now = play.second();
    play.write("Modified", managed(json!({"a": "2", "b": "1"}), &[helm, ("kubectl-edit", &now)]));
    // Whoever only removes a field leaves no entry.
    play.wait(1).write("Modified", managed(json!({"a": "2"}), &[helm, ("kubectl-edit", &now)]));
    let (server, _database) = play.serve().await;
    assert_eq!(rows(&server, "changes", &FIELDS).await, ["c | kubectl-edit | field_manager", "c |  | none"]);
    assert_contains(&server.run(&["changes"]).await.ok(), "  kubectl edit (program)  ");
}

#[tokio::test]
async fn the_audit_log_overrules_what_looks_like_an_echo_and_a_user_agent_hides_nobody() {
    let pods = ["by-hand", "by-controller"].map(|name| pod(name, json!({"phase": "Succeeded"})));
    let mut play = Play::listing(&[&pods[..], &[config("c", "0")]].concat());
    for (pod, user) in pods.into_iter().zip(["ann", "system:kube-controller-manager"]) {
        let deleted = play.write("Deleted", pod);
        play.request(user, "delete", &deleted, json!({}));
    }
    let written = play.write("Modified", config("c", "1"));
    play.request("eve", "patch", &written, json!({"userAgent": "kube-controller-manager/v1.34.3"}));
    let (server, _database) = play.serve().await;
    assert_eq!(rows(&server, "changes", &FIELDS).await, ["by-hand | ann | exact", "c | eve | exact"]);
}

#[tokio::test]
async fn a_token_learns_only_of_the_objects_that_it_may_read() {
    let crashed = json!({"containerStatuses": [{"name": "app", "state": {"terminated": {"exitCode": 1}}}]});
    let node = |unschedulable| object("Node", "worker", json!({"spec": {"unschedulable": unschedulable}}));
    let elsewhere =
        |text| object("ConfigMap", "cart-1", json!({"metadata": {"namespace": "vault"}, "data": {"k": text}}));
    let mut play = Play::listing(&[config("c", "0"), elsewhere("0"), node(false), pod("p", json!({}))]);
    play.patch("ann", config("c", "1"));
    play.patch("hidden", elsewhere("1"));
    play.patch("hidden", node(true));
    play.write("Modified", pod("p", crashed));
    play.write("Modified", object("Node", "worker", json!({"spec": {"unschedulable": true}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})));
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    play.send_frames(&server).await;
    play.send_audit(&server).await;
    let routes = ["changes?all=true", "problems", "why?topic=Pod&key=p", "diff?from=2026-03-01T09:00:30Z", "lanes"];
    for route in routes {
        assert_contains(server.get(&format!("/v1/{route}")).await.text(), "worker");
    }

    server.token = server.token_with(r#"kubernetes "shop" { policy = "read" }"#).await;
    for route in routes {
        let answer = server.get(&format!("/v1/{route}")).await.ok().to_string();
        assert!(
            ["worker", "hidden", "vault", "ACLToken"].iter().all(|word| !answer.contains(word)),
            "{route}: {answer}"
        );
        assert!(answer.contains("missing_rights") && answer.contains(r#""shop""#), "{route}: {answer}");
    }
    assert_eq!(server.get("/v1/history?topic=ConfigMap&key=c").await.ok()["Steps"][1]["Actor"], "ann");
    server.get("/v1/history?topic=Node&key=worker").await.refused(404, "worker");
}

#[tokio::test]
async fn a_dry_run_is_not_named_for_what_a_deletion_of_many_did() {
    let mut play = Play::listing(&[config("c", "0")]);
    let mut dry = without_bodies();
    dry["responseStatus"] = json!({"details": {"uid": "ConfigMap-c"}});
    play.request("bob", "delete", &config("c", "0"), dry);
    play.wait(1).write("Deleted", config("c", "0"));
    play.request("ann", "deletecollection", &config("", "0"), without_bodies());
    let (server, _database) = play.serve().await;
    assert_eq!(rows(&server, "changes", &FIELDS).await, ["c |  | none"]);
}

#[tokio::test]
async fn a_version_that_was_read_late_gets_the_time_of_its_request_whatever_its_plural() {
    let index = |size| object("Index", "i", json!({"apiVersion": "example.com/v1", "spec": {"size": size}}));
    let mut play = Play::listing(&[index(1)]);
    let written = play.version(index(2));
    play.request("ann", "patch", &written, json!({"objectRef": {"apiGroup": "example.com", "resource": "indices"}}));
    play.wait(3600).write("Modified", written);
    let (server, _database) = play.serve().await;
    assert_eq!(rows(&server, "changes", &["Actor", "Time"]).await, ["ann | 2026-03-01T09:00:59.998000Z"]);
    assert_eq!(
        rows(&server, "diff --from=2026-03-01T09:00:30Z --to=2026-03-01T09:02:00Z", &["Outcome"]).await,
        ["changed"]
    );
}

#[tokio::test]
async fn a_change_that_is_dated_back_does_not_pass_the_one_before() {
    let mut play = Play::listing(&[config("c", "0")]);
    let first = play.version(config("c", "1"));
    play.request("ann", "patch", &first, json!({}));
    let second = play.wait(1).version(config("c", "2"));
    play.request("bob", "patch", &second, json!({}));
    // The recorder falls behind: by 4 s for the first, and by 7 s for the second.
    play.wait(3).write("Modified", first);
    play.wait(4).write("Modified", second.clone());
    let (server, _database) = play.serve().await;
    let changes = async || rows(&server, "changes", &["Actor", "Time"]).await;
    assert_eq!(changes().await, ["ann | 2026-03-01T09:01:00.998000Z", "bob | 2026-03-01T09:01:00.998000Z"]);

    // A request beside the second takes back its name, and with that both times.
    play.audit.clear();
    play.wait(-7).request("eve", "patch", &second, json!({"auditID": "beside"}));
    play.send_audit(&server).await;
    assert_eq!(changes().await, ["ann | 2026-03-01T09:01:04.000000Z", " | 2026-03-01T09:01:08.000000Z"]);
}

#[tokio::test]
async fn after_an_outage_a_change_without_a_time_stays_before_the_next() {
    let edited = |text, time: &str| {
        let entry = json!({"manager": "helm", "operation": "Update", "time": format!("2026-03-01T{time}Z")});
        object("ConfigMap", "c", json!({"metadata": {"managedFields": [entry]}, "data": {"k": text}}))
    };
    let mut play = Play::listing(&[edited("0", "08:00:00")]);
    play.wait(3600).notice("RecordingStarted", "ConfigMap");
    play.write("Modified", edited("1", "08:00:00"));
    play.write("Modified", edited("2", "09:30:00"));
    // This one's clock is wrong, which must not move a change that has a time of its own.
    play.write("Modified", edited("3", "09:40:00"));
    play.write("Modified", edited("4", "09:35:00"));
    let (server, _database) = play.serve().await;
    assert_eq!(
        rows(&server, "changes", &["Summary", "Time"]).await,
        [
            "k 0 -> 1 | 2026-03-01T09:30:00.000000Z",
            "k 1 -> 2 | 2026-03-01T09:30:00.000000Z",
            "k 3 -> 4 | 2026-03-01T09:35:00.000000Z",
            "k 2 -> 3 | 2026-03-01T09:40:00.000000Z",
        ]
    );
}
