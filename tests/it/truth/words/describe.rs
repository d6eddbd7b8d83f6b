//! `describe`, of Pods and of Nomad's objects.

use serde_json::json;

use super::{FAILURES, import, killed_twice, object, with_imported};
use crate::support::*;

async fn assert_described(server: &Server, arguments: &str, parts: &[&str]) -> String {
    let text = server.run(&Vec::from_iter(["describe"].into_iter().chain(arguments.split(' ')))).await.ok();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
    text
}

#[tokio::test]
async fn a_pod_shows_its_containers_restarts_and_last_termination() {
    let (server, _database) = Server::fresh().await;
    import(&server, &[killed_twice()]).await;
    let parts = [
        "Container  app: 2 restarts, running since 2026-12-25T03:00:11Z, ready\n",
        "           last terminated at 2026-12-25T03:00:00Z: OOMKilled, exit code 137\n",
        "kubectl    READY 1/1  STATUS Running  RESTARTS 2\n",
        "Message    container app last ended with OOMKilled, exit code 137\n",
    ];
    assert_described(&server, "Pod hungry", &parts).await;
}

#[tokio::test]
async fn nomads_objects_are_described() {
    let (server, _database) = with_imported(&[CAPTURE, FAILURES]).await;
    let job = ["Group      main, count 2", "Status     active", "version 1: Failed due to unhealthy", "Exit Code: 1"];
    let text = assert_described(&server, "Job api", &job).await;
    assert!(!text.contains("Exit Code: 130"), "a task that was asked to stop has not failed:\n{text}");
    assert_described(&server, "Job big", &["Status     waiting", "cannot place main: memory exhausted"]).await;
    assert_described(&server, "Job missing", &["Driver Failure", "/no/such/binary"]).await;
    let allocation =
        ["Name       flaky.main[0]", "Status     error", "crash: dead, 2 restarts, last failure at", "Started"];
    assert_described(&server, "Allocation 50ea", &allocation).await;
    assert_described(&server, "Node node-15606", &["Datacenter", "Node registered", "Message    ready"]).await;
    assert_described(&server, "Deployment 654eb7e9", &["Job        api", "Message    failed, version 1"]).await;
    assert_described(&server, "ACLPolicy prod-read", &["Status     active", "ACLPolicyUpserted"]).await;

    // Only an evaluation tells of this purge.
    let purged = server.get("/v1/describe?topic=Job&key=ledger").await.ok();
    assert_eq!([&purged["Status"]["Message"], &purged["Object"]["ID"]], ["deleted", "ledger"]);
    server.get("/v1/describe?topic=Job&key=web").await.refused(409, "several objects");
}

#[tokio::test]
async fn a_job_of_kubernetess_or_a_resource_comes_before_nomads() {
    let (server, _database) = with_imported(&[CAPTURE]).await;
    import(&server, &[object("batch/v1", "Job", "api", &json!({}))]).await;
    let resource = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "cache"}});
    server.post("/v1/resources", resource.to_string()).await.ok();
    for (query, family) in [("api", "kubernetes"), ("cache", "resource"), ("api&family=plain", "plain")] {
        assert_eq!(server.get(&format!("/v1/describe?topic=Job&key={query}")).await.ok()["Version"]["Family"], family);
    }
}

#[tokio::test]
async fn a_description_has_only_what_its_reader_may_read() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let reasons = async |server: &Server, query: &str| {
        let description = server.get(&format!("/v1/describe?{query}")).await.ok();
        Vec::from_iter(events(&description).iter().map(|it| it["Reason"].as_str().unwrap().to_owned()))
    };
    let node = "topic=Node&key=node-15603";
    assert!(reasons(&server, node).await.contains(&"Terminated".to_owned()));
    let rules =
        r#"node { policy = "read" } namespace "prod" { policy = "read" } topic "Allocation" { policy = "deny" }"#;
    server.token = server.token_with(rules).await;
    assert!(reasons(&server, node).await.is_empty());
    let of_job = reasons(&server, "topic=Job&key=api").await;
    assert!(!of_job.is_empty() && of_job.iter().all(|it| it == "Registered" || it == "Deployment"), "{of_job:?}");
}
