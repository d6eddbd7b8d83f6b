//! `annals problems`, `annals why` and the lanes.

use serde_json::{Value, json};

use super::play::{Play, config, object, pod, rows};
use crate::support::*;

const FIELDS: [&str; 5] = ["Key", "Title", "Count", "Start", "End"];

fn crashed(name: &str, restarts: u32, reason: &str) -> Value {
    let last = json!({"terminated": {"reason": reason, "exitCode": 1, "message": "starting\nno such host"}});
    let container = json!({"name": "app", "restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last});
    pod(name, json!({"phase": "Running", "containerStatuses": [container]}))
}

fn restarted(name: &str, restarts: u32) -> Value {
    let mut pod = crashed(name, restarts, "Error");
    pod["status"]["containerStatuses"][0]["state"] = json!({"running": {}});
    pod
}

fn slice(name: &str, is_ready: bool) -> Value {
    let labels = json!({"kubernetes.io/service-name": name.split('-').next(), "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    object(
        "EndpointSlice",
        name,
        json!({"metadata": {"labels": labels}, "endpoints": [{"conditions": {"ready": is_ready}}]}),
    )
}

fn short(rows: Vec<String>) -> Vec<String> {
    rows.into_iter().map(|row| row.replace("2026-03-01T", "").replace(".000000", "")).collect()
}

#[tokio::test]
async fn a_crash_loop_is_one_problem_over_its_pods_and_its_pauses() {
    let mut play = Play::listing(&[pod("a", json!({})), pod("b", json!({}))]);
    for restarts in 0..3 {
        ["a", "b"].iter().for_each(|name| _ = play.write("Modified", crashed(name, restarts, "Error")));
        play.wait(60);
        ["a", "b"].iter().for_each(|name| _ = play.write("Modified", restarted(name, restarts + 1)));
        play.wait(60);
    }
    play.wait(3600).write("Modified", crashed("a", 3, "OOMKilled"));
    let (server, _database) = play.serve().await;
    let expected = ["cart | crash loop | 6 | 09:01:00Z | 09:06:00Z", "cart | OOM kill | 1 | 10:07:00Z | null"];
    assert_eq!(short(rows(&server, "problems", &FIELDS).await), expected);
    assert_eq!(short(rows(&server, "problems --around=2026-03-01T09:20:00Z", &FIELDS).await), expected[..1]);
    assert_eq!(short(rows(&server, "problems --since=1h -t Pod:a", &FIELDS).await), expected[1..]);
    let line = "09:01:00  to 09:06:00  Deployment  shop/cart  crash loop, 6 times in 2 Pods  \
                container app: CrashLoopBackOff, last ended with Error, exit code 1: starting | no such host";
    assert_contains(&server.run(&["problems"]).await.ok(), line);

    let lanes = server.get("/v1/lanes?topic=Pod:b&since=2026-03-01T09:04:30Z&until=2026-03-01T09:10:00Z").await.ok();
    let [lane] = &lanes["Lanes"].as_array().unwrap()[..] else { panic!("{lanes}") };
    assert_eq!([&lane["Owners"][0]["Key"], &lane["Owners"][1]["Key"]], ["cart-1", "cart"]);
    assert_eq!(
        Vec::from_iter(lane["Bars"].as_array().unwrap().iter().map(|bar| &bar["Tone"])),
        ["plain", "bad", "plain"]
    );
}

#[tokio::test]
async fn a_service_lacks_endpoints_only_if_all_its_slices_do_and_not_while_it_starts() {
    let mut play = Play::listing(&[slice("split-1", true), slice("split-2", true)]);
    play.write("Added", slice("new-1", false));
    play.write("Added", slice("never-1", false));
    play.write("Modified", slice("split-1", false));
    play.wait(30).write("Modified", slice("new-1", true));
    play.write("Modified", slice("split-2", false));
    play.wait(30).write("Modified", slice("split-1", true));
    let (server, _database) = play.serve().await;
    let expected = ["never | no endpoints | 1 | 09:01:00Z | null", "split | no endpoints | 1 | 09:01:30Z | 09:02:00Z"];
    assert_eq!(short(rows(&server, "problems", &FIELDS).await), expected);
    assert_eq!(rows(&server, "changes --all", &["Key"]).await, [""; 0]);
}

#[tokio::test]
async fn a_problem_ends_with_its_object_and_with_the_recording_of_its_kind() {
    let condition = |name: &str, status: &str| json!({"status": {"conditions": [{"type": name, "status": status, "reason": "Why"}]}});
    let mut play = Play::listing(&[]);
    play.write("Added", object("Node", "worker", condition("Ready", "Unknown")));
    play.wait(1).write("Added", crashed("a", 0, "Error"));
    play.wait(1).write("Added", object("Job", "report", condition("Failed", "True")));
    play.wait(58).write("Deleted", crashed("a", 0, "Error"));
    play.wait(60).notice("RecordingEnded", "Node");
    let (server, _database) = play.serve().await;
    let expected = [
        "worker | node lost | 1 | 09:01:00Z | 09:03:00Z",
        "cart | crash | 1 | 09:01:01Z | 09:02:00Z",
        "report | job failed | 1 | 09:01:02Z | 09:01:02Z",
    ];
    assert_eq!(short(rows(&server, "problems", &FIELDS).await), expected);
}

#[tokio::test]
async fn why_fits_one_screen_however_much_has_happened_and_prefers_what_came_before() {
    let names = Vec::from_iter((0..12).map(|number| format!("config-{number}")));
    let volumes = Vec::from_iter(names.iter().map(|name| json!({"name": name, "configMap": {"name": name}})));
    let spec = json!({"spec": {"template": {"spec": {"containers": [], "volumes": volumes}}}});
    let text = |word: &str| format!("{word} {}\n", "x".repeat(300)).repeat(50);
    let mut found =
        Vec::from_iter(names.iter().chain([&"unrelated".to_owned()]).map(|name| config(name, &text("old"))));
    found.push(object("Deployment", "cart", spec));
    let mut play = Play::listing(&found);
    names[1..].iter().for_each(|name| _ = play.wait(600).patch("ann", config(name, &text("new"))));
    play.patch("bob", config("unrelated", ""));
    let at = play.wait(5).second();
    for (number, reason) in ["Error", "OOMKilled"].into_iter().cycle().take(8).enumerate() {
        play.write("Added", crashed(&format!("pod-{number}"), 4, reason));
    }
    play.wait(60).patch("oncall", config(&names[0], "an attempt to mend it"));
    let (server, _database) = play.serve().await;

    let Output { stdout, stderr, .. } = server.run(&["why", "deploy/cart"]).await;
    assert!(stdout.lines().count() + stderr.lines().count() <= 30, "{stdout}{stderr}");
    assert!(stdout.lines().all(|line| line.chars().count() <= 120), "{stdout}");
    assert_contains(
        &stdout,
        " 1. ConfigMap shop/config-11, by ann, at 2026-03-01 10:51:00 (5 s before the trouble)\n    it is mounted by Deployment cart\n",
    );
    assert_contains(&stdout, " 3. ConfigMap shop/config-9,");
    assert_contains(&stdout, "starting | no such host");
    let why = server.get(&format!("/v1/why?topic=Pod&key=pod-0&at={at}")).await.ok();
    let suspects = Vec::from_iter(why["Suspects"].as_array().unwrap().iter().map(|it| it["Key"].as_str().unwrap()));
    assert_eq!(suspects, Vec::from_iter(names[2..].iter().rev()));
    assert_contains(
        &server.run(&["why", "deploy", "cart", "--at=2026-03-01 09:05"]).await.ok(),
        "No problem is recorded",
    );
    assert_contains(&server.run(&["why", "deploy", "nothing"]).await.failed(), "nothing");
}

#[tokio::test]
async fn an_event_that_is_recorded_before_its_pod_is_still_the_workloads_problem() {
    for is_one_step in [true, false] {
        let mut play = Play::listing(&[object("Deployment", "cart", json!({}))]);
        let about = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "a"});
        let probe = json!({"involvedObject": about, "type": "Warning", "reason": "Unhealthy", "message": "timeout"});
        play.write("Added", object("Event", "probe", probe));
        let (server, _database) = Server::fresh().await;
        if !is_one_step {
            play.send_frames(&server).await;
            play.frames.clear();
            assert_eq!(rows(&server, "problems", &["Topic", "Key"]).await, ["Pod | a"]);
        }
        play.wait(1).write("Added", pod("a", json!({"phase": "Running"})));
        play.send_frames(&server).await;
        assert_eq!(rows(&server, "problems", &["Topic", "Key", "Count"]).await, ["Deployment | cart | 1"]);
        let why = server.get("/v1/why?topic=Deployment&key=cart").await.ok();
        assert_eq!(why["Problems"][0]["Cause"], "timeout");
    }
}

#[tokio::test]
async fn a_change_that_is_recorded_a_second_after_the_trouble_may_be_its_cause() {
    let volumes = ["early", "late"].map(|name| json!({"name": name, "configMap": {"name": name}}));
    let spec = json!({"spec": {"template": {"spec": {"containers": [], "volumes": volumes}}}});
    for (seconds, first) in [(1, "late"), (10, "early")] {
        let mut play =
            Play::listing(&[object("Deployment", "cart", spec.clone()), config("early", "old"), config("late", "old")]);
        play.patch("ann", config("early", "new"));
        play.wait(3600).write("Added", crashed("a", 0, "Error"));
        play.wait(seconds).patch("bob", config("late", "new"));
        let (server, _database) = play.serve().await;
        let why = server.get("/v1/why?topic=Deployment&key=cart").await.ok();
        assert_eq!(why["Suspects"][0]["Key"], first, "{why}");
    }
}

#[tokio::test]
async fn nomads_problems_are_listed_once_each() {
    let (server, _database) = Server::fresh().await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let expected = [
        "too-big | unplaced | 1 | main: memory exhausted on 2 nodes",
        "flaky | crash | 9 | task crash: exit code 2",
        "api | crash | 2 | task api: exit code 1",
        "api | deployment_failed | 1 | version 1: Failed due to unhealthy allocations - rolling back to job version 0",
    ];
    assert_eq!(rows(&server, "problems", &["Key", "Kind", "Count", "Cause"]).await, expected);
    // It has never run, so its registration counts in full.
    let why = server.get("/v1/why?topic=Job&key=too-big").await.ok();
    assert_eq!([&why["Suspects"][0]["Key"], &why["Suspects"][0]["Action"]], ["too-big", "create"]);
    let why = server.get("/v1/why?topic=Job&key=api&at=2026-12-25T05:28:00Z").await.ok();
    assert_eq!(why["Suspects"][0]["Summary"], "version 1: args[1] exec sleep 3600 -> exit 1, Env.RELEASE 0 -> 1");
}

#[tokio::test]
async fn what_only_an_event_tells_of_lasts_until_its_object_is_well() {
    let about = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "a"});
    let mut play = Play::listing(&[pod("a", json!({"phase": "Pending"}))]);
    let event =
        json!({"type": "Warning", "reason": "FailedMount", "involvedObject": about, "lastTimestamp": play.second()});
    play.write("Added", object("Event", "e", event));
    let (server, _database) = play.serve().await;
    assert_eq!(short(rows(&server, "problems", &FIELDS).await), ["cart | cannot start | 1 | 09:01:00Z | null"]);
    play.frames.clear();
    play.wait(60)
        .write("Modified", pod("a", json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})));
    play.send_frames(&server).await;
    assert_eq!(short(rows(&server, "problems", &FIELDS).await), ["cart | cannot start | 1 | 09:01:00Z | 09:02:00Z"]);
}
