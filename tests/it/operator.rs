//! annals's own configuration, and the list of its servers.

use futures_util::StreamExt;
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const SCHEDULER: &str = "/v1/operator/scheduler/configuration";
const AUTOPILOT: &str = "/v1/operator/autopilot/configuration";

async fn health(server: &Server) -> Vec<Value> {
    let health: Value = serde_json::from_str(server.get("/v1/operator/autopilot/health").await.text()).unwrap();
    health["Servers"].as_array().unwrap().clone()
}

async fn membership(server: &Server) -> Vec<String> {
    let frames = server.replay("source=annals").await;
    frames.iter().flat_map(events).map(|event| event["Type"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_change_is_an_event_and_every_version_can_be_read() {
    let database = TestDatabase::new().await;
    let server = Server::guarded(&database.url).await;
    let config = async |query: &str| server.get(&format!("{SCHEDULER}?{query}")).await.ok()["SchedulerConfig"].take();
    let initial = config("").await;
    assert_eq!(
        [&initial["CreateIndex"], &initial["ModifyIndex"], &initial["SchedulerAlgorithm"]],
        [&json!(0), &json!(0), &json!("binpack")]
    );

    let put = async |query: &str, body: Value| server.post(&format!("{SCHEDULER}?{query}"), body.to_string()).await;
    assert_eq!(put("cas=0", json!({"SchedulerAlgorithm": "spread"})).await.ok(), json!({"Index": 2, "Updated": true}));
    assert_eq!(put("cas=0", json!({})).await.ok(), json!({"Index": 2, "Updated": false}));
    put("", json!({"SchedulerAlgorithm": "x"})).await.refused(400, "invalid scheduler algorithm: x");
    put("cas=x", json!({})).await.refused(400, "Error parsing cas value");
    server.post(SCHEDULER, "").await.refused(400, "Error parsing scheduler config: Request body is empty");
    server.post(AUTOPILOT, r#"{"LastContactThreshold":200}"#).await.refused(400, "Error parsing autopilot config");
    let (waited, _) = tokio::join!(config("index=2&wait=1m"), put("", json!({"PauseEvalBroker": true})));
    assert_eq!(
        [&waited["CreateIndex"], &waited["ModifyIndex"], &waited["SchedulerAlgorithm"]],
        [&json!(2), &json!(3), &json!("binpack")]
    );
    assert_eq!(config("index=3&wait=10ms").await, waited);

    let changes = server.replay("topic=Operator").await;
    let accessor = server.get("/v1/acl/token/self").await.ok()["AccessorID"].take();
    assert_eq!(
        [&changes[0]["Index"], &changes[0]["System"], &changes[0]["Actor"]],
        [&json!(2), &json!(true), &accessor]
    );
    let versions = [config("at_index=1").await, config("at_index=2").await, config("at_index=3").await];
    assert_eq!([&versions[0], &versions[2]], [&initial, &waited]);
    let payloads: Vec<_> = changes.iter().map(|frame| events(frame)[0]["Payload"].clone()).collect();
    assert_eq!(payloads, [0, 1].map(|at| json!({"Before": versions[at], "After": versions[at + 1]})));
    let batches = server.client().with_token(&server.token).unwrap().replay(annals::Query::new());
    assert!(batches.all(async |batch| batch.unwrap().is_intact()).await);

    let history = server.run(&["history", "Operator", "scheduler"]).await.ok();
    assert_contains(&history, r#"SchedulerAlgorithm: "binpack" -> "spread""#);

    // What anyone may append is no version.
    server
        .append(
            json!({"Topic": "Operator", "Type": "SchedulerConfigUpdated", "Key": "scheduler", "Payload": payloads[0]})
                .to_string(),
        )
        .await;
    assert_eq!(config("at_index=9").await, waited);
}

#[tokio::test]
async fn of_fifty_check_and_set_writes_through_two_servers_one_wins() {
    let database = TestDatabase::new().await;
    let servers = [Server::listed(&database.url, &[]).await, Server::listed(&database.url, &[]).await];
    for (round, version) in [0, 1].into_iter().enumerate() {
        let path = format!("{AUTOPILOT}?cas={version}");
        let answers = join_all((0..50).map(|n| servers[n % 2].post(&path, json!({"MinQuorum": n}).to_string()))).await;
        let winners: Vec<_> = (0..50).filter(|n| answers[*n].ok() == true).collect();
        assert_eq!(winners.len(), 1);
        assert_eq!(servers[0].get(AUTOPILOT).await.ok()["MinQuorum"], winners[0]);
        assert_eq!(servers[1].replay("").await.len(), round + 1);
    }
}

#[tokio::test]
async fn servers_join_lead_fail_and_leave_in_the_log() {
    let database = TestDatabase::new().await;
    let mut first = Server::listed(&database.url, &[]).await;
    let (mut second, third) = (Server::listed(&database.url, &[]).await, Server::listed(&database.url, &[]).await);
    assert_eq!(membership(&third).await, ["MemberJoined", "LeaderChanged", "MemberJoined", "MemberJoined"]);
    assert_eq!(third.append(event("a")).await["Index"], 1, "local was empty");
    let set = async |fields: &[&str]| third.run(&[&["operator", "autopilot", "set"], fields].concat()).await;
    let flags = async |field: &str| health(&third).await.iter().map(|it| it[field] == true).collect::<Vec<_>>();
    set(&["ServerStabilizationTime=1h", "MinQuorum=2"]).await.ok();
    assert_eq!((flags("Leader").await, flags("Voter").await), (vec![true, false, false], vec![true, false, false]));
    assert_contains(&set(&["ServerStabilizationTime=1ms"]).await.ok(), r#""MinQuorum": 2"#);
    until("all are voters", async || flags("Voter").await == [true; 3]).await;
    assert_contains(&set(&["Quorum=1"]).await.failed(), "no field \"Quorum\"");

    let address = |server: &Server| server.url.trim_start_matches("http://").to_owned();
    third.delete(&format!("/v1/operator/raft/peer?address={}", address(&first))).await.refused(409, "holds the lease");
    third.delete("/v1/operator/raft/peer?id=a").await.refused(404, "was not found in the Raft configuration");
    second.signal(Signal::STOP);
    first.kill().await;
    until("the third leads alone", async || {
        flags("Leader").await == [false, false, true] && flags("Healthy").await == [false, false, true]
    })
    .await;
    assert_eq!(third.get("/v1/operator/autopilot/health").await.status, 429);
    assert_contains(&third.run(&["operator", "servers"]).await.failed(), "unhealthy");

    // Both have failed, and MinQuorum keeps one on the list.
    until("both have failed", async || health(&third).await.iter().map(|it| &it["SerfStatus"]).eq(["failed", "alive"]))
        .await;
    let kept = health(&third).await[0]["ID"].as_str().unwrap().to_owned();
    third.run(&["operator", "remove-server", &kept]).await.ok();
    second.signal(Signal::CONT);
    until("the second is back", async || health(&third).await.len() == 2).await;
    second.stop().await;
    assert_eq!(
        membership(&third).await[4..],
        ["LeaderChanged", "MemberRemoved", "MemberRemoved", "MemberJoined", "MemberLeft"]
    );
}

#[tokio::test]
async fn no_setting_stops_the_lease_and_a_restart_replaces_its_entry() {
    let database = TestDatabase::new().await;
    let mut server = Server::listed(&database.url, &[]).await;
    server.post(AUTOPILOT, r#"{"MinQuorum":99,"ServerStabilizationTime":"9000h"}"#).await.ok();
    server.kill().await;
    let server = Server::listed(&database.url, &[&server.listen()]).await;
    server.until_metric("annals_leader", 1.0).await;
    until("it has said so", async || membership(&server).await.len() == 5).await;
    assert_eq!(membership(&server).await[2..], ["MemberReplaced", "MemberJoined", "LeaderChanged"]);
    assert_eq!(server.get("/v1/operator/raft/configuration").await.ok()["Servers"].as_array().unwrap().len(), 1);
}
