//! `annals changes` and `annals diff`: what counts as a change, what folds under it, and how it is printed.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::play::{Play, config, object, pod, rows};
use crate::support::*;

fn scaled(kind: &str, name: &str, replicas: u32) -> Value {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart", "controller": true}]);
    let owners = if kind == "ReplicaSet" { owner } else { json!([]) };
    object(kind, name, json!({"metadata": {"ownerReferences": owners}, "spec": {"replicas": replicas}}))
}

#[tokio::test]
async fn nomads_deeds_are_told_apart_and_only_a_registration_or_a_drain_has_a_name() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let fields = ["Action", "Evidence", "Summary"];
    assert_eq!(
        rows(&server, "changes -t Job:api", &fields).await,
        [
            "create | exact | registered",
            "update | exact | version 1: args[1] exec sleep 3600 -> exit 1, Env.RELEASE 0 -> 1",
            "revert | none | reverted automatically to version 0: args[1] exit 1 -> exec sleep 3600, Env.RELEASE 1 -> 0",
            "update | exact | version 3: Env.RELEASE 0 -> 2",
            "revert | exact | version 4, back to version 2: Env.RELEASE 2 -> 0",
        ]
    );
    assert_eq!(
        rows(
            &server,
            "changes --type scale --type stop --type delete --type restart --type drain -t Job -t Node -t Allocation",
            &["Key", "Action", "Evidence"]
        )
        .await
        .iter()
        .map(|row| row.split_once(" | ").unwrap().1)
        .collect::<Vec<_>>(),
        [
            "scale | none",
            "stop | none",
            "stop | none",
            "drain | exact",
            "restart | none",
            "stop | none",
            "delete | none",
            "delete | none",
            "stop | none",
            "drain | exact",
            "delete | none",
        ]
    );
    assert_eq!(rows(&server, "changes --type dispatch --grep transcode", &["Actor"]).await, [""; 6]);
    assert_eq!(rows(&server, "changes --grep periodic- -t Job", &["Summary"]).await, ["launched, probably by hand"]);
    assert_eq!(
        rows(&server, "changes --all --type create --grep periodic- -t Job", &["Follows"]).await,
        ["Job report"; 2]
    );
    assert_eq!(rows(&server, "changes --filter Payload.Job.Version>=5", &["Key", "Action"]).await, ["web | update"]);
}

#[tokio::test]
async fn what_was_only_found_and_what_only_controllers_touch_is_no_change() {
    let node = |spec: Value| object("Node", "worker", json!({"spec": spec}));
    let mut play = Play::listing(&[config("old", "a"), scaled("Deployment", "cart", 2), node(json!({}))]);
    let mut bookkeeping = scaled("Deployment", "cart", 2);
    bookkeeping["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": "4"});
    bookkeeping["status"] = json!({"readyReplicas": 1});
    play.write("Modified", bookkeeping);
    play.write(
        "Modified",
        node(json!({"taints": [{"key": "node.kubernetes.io/unreachable"}], "podCIDR": "192.0.2.0/24"})),
    );
    // A kind that is added later finds objects that are younger than the recording.
    let created = play.second();
    play.wait(3600).notice("RecordingStarted", "Secret");
    play.write("Added", object("Secret", "found", json!({"metadata": {"creationTimestamp": created}})));
    play.write("Added", object("ConfigMap", "new", json!({"metadata": {"creationTimestamp": play.second()}})));
    let (server, _database) = play.serve().await;
    assert_eq!(rows(&server, "changes --all", &["Key", "Action"]).await, ["new | create"]);
}

#[tokio::test]
async fn a_deletion_folds_under_its_cause_in_either_order_and_under_no_later_one() {
    let pods = ["a", "b", "c"].map(|name| pod(name, json!({})));
    let namespace = |metadata: Value| object("Namespace", "shop", json!({"metadata": metadata}));
    let found =
        [scaled("Deployment", "cart", 3), scaled("ReplicaSet", "cart-1", 3), config("notes", ""), namespace(json!({}))];
    let mut play = Play::listing(&[&found[..], &pods].concat());
    play.write("Deleted", pods[0].clone());
    play.wait(1).write("Modified", scaled("Deployment", "cart", 1));
    // The watch of the Pods is ahead of that of the ReplicaSets.
    let cause = play.version(scaled("ReplicaSet", "cart-1", 1));
    play.write("Deleted", pods[1].clone());
    let (server, _database) = play.serve().await;
    assert_eq!(rows(&server, "changes", &["Key"]).await, ["a", "cart", "b"]);

    play.frames.clear();
    play.write("Modified", cause);
    play.wait(600).write("Modified", namespace(json!({"deletionTimestamp": "2026-03-01T09:11:01Z"})));
    play.wait(5).write("Deleted", pods[2].clone());
    play.write("Deleted", config("notes", ""));
    play.write("Deleted", namespace(json!({"deletionTimestamp": "2026-03-01T09:11:01Z"})));
    play.send_frames(&server).await;
    let table = "2026-03-01\n\
                 09:01:00  Pod         shop/a     -  deleted\n\
                 09:01:01  Deployment  shop/cart  -  replicas 3 -> 1 (+2 folded)\n\
                 09:11:01  Namespace   shop       -  deleted (+2 folded)\n";
    assert_eq!(server.run(&["changes"]).await.ok(), table);
    assert_eq!(
        rows(&server, "changes --all", &["Key", "Follows"]).await,
        [
            "a | ",
            "cart | ",
            "b | Deployment cart",
            "cart-1 | Deployment cart",
            "shop | ",
            "c | Namespace shop",
            "notes | Namespace shop"
        ]
    );
}

#[tokio::test]
async fn each_form_of_output_has_the_same_rows_and_keeps_text_as_text() {
    let mut play = Play::listing(&[config("cart", "port = 80\ntimeout = 30\n"), config("odd", "a")]);
    play.patch("oncall", config("cart", "port = 80\ntimeout = 3\n"));
    play.wait(3600).patch("eve|<b>", config("odd", "\u{1b}[2J*x*"));
    let (server, database) = play.serve().await;
    let around = server.run(&["changes", "--around=2026-03-01 09:14"]).await.ok();
    assert_eq!(around, "2026-03-01\n09:01:00  ConfigMap  shop/cart  oncall  app.toml: timeout = 30 -> 3\n");
    let markdown = "| Time | Source | Kind | Object | Who | What |\n|---|---|---|---|---|---|\n\
                    | 2026-03-01T10:01:00Z | prod | ConfigMap | shop/odd | eve\\|\\<b> | app.toml a -> \\\\u{1b}\\[2J\\*x\\* |\n";
    assert_eq!(server.run(&["changes", "--format=markdown", "--actor=EVE|<b>"]).await.ok(), markdown);

    let row = json_lines(&server.run(&["changes", "--json", "--grep=TIMEOUT"]).await.ok()).remove(0);
    let edit = json!({
        "Path": "data.app.toml", "Before": "port = 80\ntimeout = 30\n", "After": "port = 80\ntimeout = 3\n",
        "Text": "timeout = 30 -> 3", "Lines": [" port = 80", "-timeout = 30", "+timeout = 3"],
    });
    let expected = json!({
        "Time": "2026-03-01T09:01:00.000000Z", "Position": 19, "Source": "prod", "Topic": "ConfigMap", "Namespace": "shop",
        "Key": "cart", "Action": "update", "Actor": "oncall", "Evidence": "exact", "Summary": "app.toml: timeout = 30 -> 3",
        "Changes": [edit],
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(row[field], *value, "{field}"));
    let view = "SELECT key, action, actor, evidence, changes -> 0 ->> 'Text' FROM annals.changes ORDER BY time LIMIT 1";
    assert_eq!(database.query(view).await, "cart|update|oncall|exact|timeout = 30 -> 3");
    let history = server.run(&["history", "ConfigMap", "cart"]).await.ok();
    assert_contains(
        &history,
        "Modified  by oncall\n    data.app.toml:\n       port = 80\n      -timeout = 30\n      +timeout = 3\n",
    );
    server.get("/v1/changes?around=1h&since=2h").await.refused(400, "give it or them");
}

#[tokio::test]
async fn pages_have_each_change_once_in_either_order() {
    let mut play = Play::listing(&[config("c", "0")]);
    (1..=1200).for_each(|number| {
        _ = play.wait(i64::from(number % 3 == 0)).write("Modified", config("c", &number.to_string()))
    });
    let (server, _database) = play.serve().await;
    let expected = Vec::from_iter((1..=1200).map(|number| format!("app.toml {} -> {number}", number - 1)));
    assert_eq!(rows(&server, "changes", &["Summary"]).await, expected);
    let (mut next, mut newest_first) = (String::new(), Vec::new());
    loop {
        let page = server.get(&format!("/v1/changes?order=desc&limit=250{next}")).await.ok();
        newest_first
            .extend(page["Changes"].as_array().unwrap().iter().map(|it| it["Summary"].as_str().unwrap().to_owned()));
        let Some(cursor) = page["Next"].as_str() else { break };
        next = format!("&next={cursor}");
    }
    assert!(newest_first.iter().rev().eq(&expected));
}

#[tokio::test]
async fn annals_own_changes_have_their_tokens_names_and_a_follower_gets_each_once() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let mut follower = server.command(&["changes", "--follow", "--since=1h", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let token = server.post("/v1/acl/token", json!({"Name": "pat", "Type": "management"}).to_string()).await.ok();
    let pat = server.client().with_token(token["SecretID"].as_str().unwrap()).unwrap();
    for size in ["1", "1", "2"] {
        pat.applier().apply(config_map("pool", json!({"size": size}))).run().await.unwrap();
    }
    server.run(&["operator", "scheduler", "set", "SchedulerAlgorithm=spread"]).await.ok();
    server.run(&["view", "rebuild", "nomad"]).await.ok();
    let mut seen = Vec::new();
    for _ in 0..6 {
        let row = json_lines(&in_time("a change", lines.next_line()).await.unwrap().unwrap()).remove(0);
        seen.push(["Label", "Actor", "Summary"].map(|field| row[field].as_str().unwrap()).join(" | "));
    }
    let expected = [
        "Bootstrap Token |  | created",
        "pat | Bootstrap Token | created",
        "pool | pat | created",
        "pool | pat | size 1 -> 2",
        "scheduler | Bootstrap Token | SchedulerAlgorithm binpack -> spread",
        "nomad | Bootstrap Token | rebuild requested",
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn diff_compares_two_moments_and_not_the_way_between() {
    let mut play = Play::listing(&["kept", "edited", "undone", "removed"].map(|name| config(name, "a\nb\n")));
    play.patch("ann", config("edited", "a\nB\n"));
    play.patch("ann", config("undone", "x"));
    play.wait(10).patch("bob", config("edited", "a\nB\nc\n"));
    play.patch("bob", config("undone", "a\nb\n"));
    play.write("Deleted", config("removed", "a\nb\n"));
    for name in ["added", "passing"] {
        play.write("Added", object("ConfigMap", name, json!({"metadata": {"creationTimestamp": play.second()}})));
    }
    play.write("Deleted", object("ConfigMap", "passing", json!({})));
    play.wait(3600).patch("ann", config("kept", "later"));
    let (server, _database) = play.serve().await;
    let printed = server
        .run(&["diff", "-s", "prod", "-n", "shop", "--from=2026-03-01 09:00:30", "--to=2026-03-01 09:30"])
        .await
        .ok();
    let expected = "+ ConfigMap shop/added\n~ ConfigMap shop/edited  touched by ann, bob\n    data.app.toml:\n       a\n      -b\n      +B\n      +c\n\
                    - ConfigMap shop/removed\n";
    assert_eq!(printed, expected);
    assert_eq!(rows(&server, "diff --from=2026-03-01T09:30:00Z", &["Key", "Outcome"]).await, ["kept | changed"]);
    assert_eq!(rows(&server, "diff --from=2026-02-01 -t ConfigMap:kept", &["Outcome"]).await, ["unknown"]);
    assert_contains(&server.run(&["diff", "--from=1h", "--to=2h"]).await.failed(), "must be before");
}

#[tokio::test]
async fn a_child_of_an_edited_job_is_a_launch_and_a_stop_in_a_gap_ends_its_problem() {
    let job = |id: &str, index: u64, more: Value| {
        let mut job =
            json!({"ID": id, "Status": "pending", "CreateIndex": index, "ModifyIndex": index, "JobModifyIndex": index});
        json_patch::merge(&mut job, &more);
        json!({"Job": job})
    };
    let evaluation = json!({"JobID": "big", "Status": "complete", "ModifyIndex": 13, "FailedTGAllocs": {"g": {}}});
    let events = [
        (
            "Job",
            "JobRegistered",
            "cron/periodic-60",
            job("cron/periodic-60", 10, json!({"ParentID": "cron", "Version": 3})),
        ),
        (
            "Job",
            "JobRegistered",
            "par/dispatch-1",
            job("par/dispatch-1", 11, json!({"ParentID": "par", "Version": 3, "Dispatched": true})),
        ),
        ("Job", "JobRegistered", "big", job("big", 12, json!({"Stop": false}))),
        ("Evaluation", "EvaluationUpdated", "e", json!({"Evaluation": evaluation})),
        ("Reconcile", "JobObserved", "big", job("big", 14, json!({"CreateIndex": 12, "Version": 1, "Stop": true}))),
    ];
    let (server, _database) = Server::fresh().await;
    for ((topic, kind, key, payload), index) in events.into_iter().zip(10..) {
        let frame = json!({"Index": index, "Events": [{"Topic": topic, "Type": kind, "Key": key, "Payload": payload}]});
        server.post("/v1/events?source=prod", frame.to_string()).await.ok();
    }
    let expected = ["par/dispatch-1 | dispatched from par", "big | registered", "big | found later: stopped"];
    assert_eq!(rows(&server, "changes", &["Key", "Summary"]).await, expected);
    assert_ne!(server.get("/v1/problems").await.ok()["Problems"][0]["End"].as_str().unwrap(), "");
}
