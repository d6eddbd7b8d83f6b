use serde_json::{Value, json};

use super::scripted::KNATIVE;
use super::{column, import, object};
use crate::support::*;

fn deleted(object: Value) -> Value {
    json!({"type": "DELETED", "object": object})
}

async fn versions(server: &Server, query: &str) -> String {
    column(&server.get(&format!("/v1/state?{query}")).await.ok()["Objects"], "/Object/apiVersion")
}

async fn import_namesakes(server: &Server) {
    let of_each_group = [object("v1", "Service", "web", 1), object(KNATIVE, "Service", "web", 2)];
    import(server, &of_each_group).await;
    import(server, &[object("a.example/v1", "Widget", "w", 3), object("b.example/v1", "Widget", "w", 4)]).await;
}

#[tokio::test]
async fn deleting_a_kind_of_one_group_does_not_hide_that_of_another() {
    let (server, database) = Server::fresh().await;
    import_namesakes(&server).await;
    for (query, expected) in [
        ("topic=Service", "v1 serving.knative.dev/v1"),
        ("topic=Service&key=web&family=kubernetes", "v1 serving.knative.dev/v1"),
        ("topic=Service.serving.knative.dev", KNATIVE),
        ("topic=services.serving.knative.dev&key=web", KNATIVE),
        ("topic=Service.core", "v1"),
        ("topic=svc.v1.", "v1"),
        ("topic=Service.example.com", ""),
    ] {
        assert_eq!(versions(&server, query).await, expected, "{query}");
    }
    let listed = server.get("/v1/state?topic=Service").await.ok();
    let names = ["Topic", "Family", "Group"].map(|field| column(&listed["Objects"], &format!("/Version/{field}")));
    assert_eq!(names, ["Service Service", "kubernetes kubernetes", "- serving.knative.dev"]);
    let both = server.run(&["get", "svc/web"]).await;
    assert_contains(&both.stderr, "choose one as Service.core or Service.serving.knative.dev");
    assert_contains(&server.run(&["get", "Service.serving.knative.dev/web"]).await.ok(), KNATIVE);
    server.get("/v1/history?topic=Widget&key=w").await.refused(409, "Widget.b.example");

    import(
        &server,
        &[deleted(object(KNATIVE, "Service", "web", 5)), deleted(object("a.example/v1", "Widget", "w", 6))],
    )
    .await;
    assert_eq!(versions(&server, "topic=Service").await, "v1");
    assert_eq!(versions(&server, "topic=Widget&key=w").await, "b.example/v1");
    // As for kubectl, the bare name is the core group's.
    for (topic, types, status) in
        [("Service", "Added", "active"), ("Service.serving.knative.dev", "Added Deleted", "terminated")]
    {
        let history = server.get(&format!("/v1/history?topic={topic}&key=web")).await.ok();
        assert_eq!(column(&history["Steps"], "/Version/Type"), types);
        let described = server.get(&format!("/v1/describe?topic={topic}&key=web")).await.ok();
        assert_eq!(described["Status"]["Status"], status);
    }
    database.until_projected().await;
    let existing = "SELECT api_version FROM annals.kubernetes_objects WHERE deleted_at IS NULL ORDER BY 1";
    assert_eq!(database.query(existing).await, "b.example/v1\nv1");
}

#[tokio::test]
async fn a_prune_keeps_each_group_and_rows_of_the_release_get_theirs() {
    let database = TestDatabase::new().await;
    let mut server = Server::listed(&database.url, &[]).await;
    import_namesakes(&server).await;
    import(&server, &[deleted(object("a.example/v1", "Widget", "w", 5))]).await;
    server.stop().await;
    let mut server = Server::listed(&database.url, &["--retain=1s"]).await;
    let last = position(server.replay("source=k8s").await.last().unwrap());
    until("it has pruned", async || server.get("/v1/status").await.ok()["Floor"].as_u64() >= Some(last)).await;
    assert_eq!(versions(&server, "topic=Service").await, "v1 serving.knative.dev/v1");
    assert_eq!(versions(&server, "topic=Widget").await, "b.example/v1");

    server.stop().await;
    database.query("UPDATE annals.projected_versions SET family = split_part(family, '/', 1)").await;
    database.query("UPDATE annals.projections SET version = 1 WHERE name = 'history'").await;
    let server = Server::listed(&database.url, &[]).await;
    until("it has rebuilt", async || versions(&server, "topic=Widget.b.example").await == "b.example/v1").await;
    import(&server, &[deleted(object("b.example/v1", "Widget", "w", 6))]).await;
    assert_eq!(versions(&server, "topic=Widget").await, "");
}

#[tokio::test]
async fn rights_go_by_the_kind_whatever_it_is_called() {
    let database = TestDatabase::new().await;
    let mut server = Server::guarded(&database.url).await;
    import_namesakes(&server).await;
    let reader =
        server.token_with(r#"kubernetes "default" { policy = "read" } topic "Widget" { policy = "deny" }"#).await;
    let nomads = server.token_with(r#"namespace "*" { policy = "read" } topic "*" { policy = "read" }"#).await;
    server.token = reader;
    assert_eq!(versions(&server, "topic=svc.serving.knative.dev").await, KNATIVE);
    for topic in ["Widget", "Widget.a.example"] {
        server.get(&format!("/v1/state?topic={topic}")).await.refused(403, "Widget");
    }
    assert_eq!(versions(&server, "topic=widgets").await, "");
    server.token = nomads;
    assert_eq!(versions(&server, "topic=Service.serving.knative.dev").await, "");
    assert_eq!(versions(&server, "topic=Widget").await, "");
}

#[tokio::test]
async fn related_reaches_a_cron_jobs_jobs_and_their_pods() {
    let (server, _database) = Server::fresh().await;
    let owned = |mut object: Value, owner: &Value| {
        let metadata = &owner["metadata"];
        object["metadata"]["ownerReferences"] =
            json!([{"kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}]);
        object
    };
    let cron_job = object("batch/v1", "CronJob", "backup", 1);
    let timed = owned(object("batch/v1", "Job", "backup-29975940", 2), &cron_job);
    let by_hand = owned(object("batch/v1", "Job", "once", 3), &cron_job);
    let other = object("batch/v1", "Job", "backup-old", 4);
    let pods = [("backup-29975940-x7k2p", &timed), ("once-b4n8z", &by_hand), ("backup-old-c5c5c", &other)];
    let pods = pods.map(|(name, job)| owned(object("v1", "Pod", name, 5), job));
    let mut event = object("v1", "Event", "pulled", 6);
    event["involvedObject"] = json!({"kind": "Pod", "name": "once-b4n8z", "uid": pods[1]["metadata"]["uid"]});
    let custom = owned(object("a.example/v1", "Widget", "w", 7), &by_hand);
    import(&server, &[&[cron_job, timed, by_hand, other][..], &pods, &[event, custom]].concat()).await;

    let history = server.get("/v1/history?topic=cj&key=backup&related=true").await.ok();
    let expected = "backup backup-29975940 once backup-29975940-x7k2p once-b4n8z pulled w";
    assert_eq!(column(&history["Steps"], "/Version/Key"), expected);
    assert_eq!(keys(&server.replay("source=k8s&topic=Pod:backup").await), ["backup-29975940-x7k2p"]);
}
