//! A real crash loop on Nomad reaches a real Alertmanager, which tells a webhook.

use serde_json::{Value, json};

use super::agent::{Agent, job};
use crate::alerts::notices;
use crate::support::*;

fn service(script: &str) -> Value {
    let mut job = job("cart", script);
    job["Type"] = json!("service");
    job["TaskGroups"][0]["RestartPolicy"] =
        json!({"Attempts": 1000, "Interval": 3_600_000_000_000_u64, "Delay": 500_000_000, "Mode": "delay"});
    job["TaskGroups"][0]["Update"] = json!({"MaxParallel": 0});
    job
}

#[tokio::test]
#[ignore = "needs Nomad and Alertmanager: make test-peers"]
async fn a_crash_loop_fires_once_and_is_resolved_once_although_the_leader_is_killed() {
    let (folder, mut pager, address) =
        (open_temp_dir(), Receiver::start().await, format!("127.0.0.1:{}", free_ports()));
    let route = json!({"receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s", "repeat_interval": "1h"});
    let receivers = json!([{"name": "pager", "webhook_configs": [{"url": pager.url, "send_resolved": true}]}]);
    let config = write_file(&folder, "config.yaml", &json!({"route": route, "receivers": receivers}).to_string());
    let mut command = piped("prometheus-alertmanager");
    command.env_clear().args(["--config.file", &config, "--web.listen-address", &address, "--cluster.listen-address="]);
    let _alertmanager = command.arg("--storage.path").arg(folder.path()).spawn().unwrap();

    let (nomad, database) = (Agent::with_client().await, TestDatabase::new().await);
    let cluster = format!("--nomad=prod={}", nomad.url);
    let mut leader = Server::on(&database.url, &[&cluster]).await;
    leader.until_metric("annals_leader", 1.0).await;
    let follower = Server::on(&database.url, &[&cluster]).await;
    leader.until_source("prod", "State", |state| state == "following").await;
    let spec = json!({"url": format!("http://{address}/api/v2/alerts"), "format": "alertmanager"});
    leader
        .apply(
            &json!({"apiVersion": "annals/v1", "kind": "Sink", "metadata": {"name": "am"}, "spec": spec}).to_string(),
        )
        .await
        .ok();
    // It must outlast the change of leader, in which no crash is recorded.
    leader.apply(&include_str!("../../../deploy/annals-alerts.yaml").replace("within: 10m", "within: 20s")).await.ok();

    nomad.register(service("exec sleep 3600")).await;
    until("it runs", async || nomad.get("job/cart/allocations").await[0]["ClientStatus"] == "running").await;
    nomad.register(service("exit 1")).await;
    let firing = pager.next().await.json()["alerts"].take();
    let labels = json!({"alertname": "crash-loop", "severity": "critical", "source": "prod", "namespace": "default", "kind": "Job", "name": "cart", "problem": "crash"});
    assert_eq!(
        (firing.as_array().unwrap().len(), &firing[0]["status"], &firing[0]["labels"]),
        (1, &json!("firing"), &labels)
    );
    assert_contains(firing[0]["annotations"]["suspects"].as_str().unwrap().lines().next().unwrap(), "exit 1");

    leader.kill().await;
    follower.until_source("prod", "State", |state| state == "following").await;
    follower.until_metric("annals_leader", 1.0).await;
    Answer::of(nomad.request(reqwest::Method::DELETE, "job/cart")).await.ok();
    let resolved = pager.next().await.json()["alerts"].take();
    assert_eq!((&resolved[0]["status"], &resolved[0]["fingerprint"]), (&json!("resolved"), &firing[0]["fingerprint"]));
    assert_eq!(
        Vec::from_iter(notices(&follower).await.iter().map(|it| it["State"].to_string())),
        ["\"Firing\"", "\"Resolved\""]
    );

    follower.run(&["sink", "test", "am"]).await.ok();
    assert_eq!(pager.next().await.json()["commonLabels"], json!({"alertname": "annals-sink-test"}));
    assert_eq!(follower.get("/v1/sinks").await.ok()[0]["Rejections"], 0);
    nomad.until_tasks_end().await;
}
