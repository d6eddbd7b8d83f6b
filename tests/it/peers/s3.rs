//! Backups and archives in a real S3 server.

use serde_json::{Value, json};

use crate::support::*;

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "annals"), ("AWS_SECRET_ACCESS_KEY", "annals-secret")];

#[tokio::test]
#[ignore = "needs SeaweedFS: make test-peers"]
async fn a_scheduled_backup_brings_a_wiped_database_back() {
    let (s3, (mut server, Shelved { database, folder })) = (S3::start().await, Shelved::start(&[]).await);
    server.apply(&s3_profile(&s3.url, "wrong-secret")).await.ok();
    assert_contains(&server.run(&["profile", "check", "s3"]).await.failed(), "403 Forbidden (SignatureDoesNotMatch)");
    server.apply(&s3_profile(&s3.url, "annals-secret")).await.ok();
    server.run(&["profile", "check", "s3"]).await.ok();
    server.run(&["import", "--source=demo", CAPTURE]).await.ok();
    server.complete("log prune -p s3 -o through=300").await;
    // It sorts last, and is not the newest.
    server.complete("snapshot backup -p s3 -o path=snapshots/older.snap").await;

    let nightly =
        include_str!("../../../docs/guides/backups.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(nightly.lines().count() <= 10);
    server.apply(&nightly.replace("0 3 * * *", "*/2 * * * * *")).await.ok();
    until("two backups are complete", async || server.metric("annals_runs_completed_total").await >= 4.0).await;
    server
        .apply("{apiVersion: annals/v1, kind: Schedule, metadata: {name: nightly}, spec: {suspend: true}}")
        .await
        .ok();
    let last_run = server.resources("Schedule").await[0]["status"]["lastRun"].take();
    let artifact =
        server.until_ended(last_run.as_str().unwrap()).await["actions"][0]["artifacts"]["snapshot"]["keyValue"].take();
    let position: usize = artifact["position"].as_str().unwrap().parse().unwrap();
    let before = server.replay("source=*&namespace=*").await;
    assert_eq!(before[position - 1]["Hash"], artifact["hash"]);
    assert!(!format!("{}{}", json!(before), server.log()).contains("annals-secret"));
    server.stop().await;
    database.execute("DROP SCHEMA annals CASCADE").await;

    let mut restore = annals(&["snapshot", "restore", "s3://backups/prod", "--endpoint", &s3.url]);
    restore.arg("--database-url").arg(database.url.as_str());
    assert_contains(&run(&mut restore, b"").await.failed(), "set AWS_ACCESS_KEY_ID");
    assert_contains(&run(restore.envs(KEYS), b"").await.ok(), &format!("up to position {position}."));
    let server = Server::on(&database.url, &[&master_key(&folder, "1")]).await;
    // The first 300 come from the archive, which takes the Secret.
    assert!(server.replay("source=*&namespace=*").await[..position] == before[..position]);
    let secret = server.get("/v1/resources/default/Secret/keys?reveal=true").await.ok();
    assert_eq!(serde_json::from_value::<annals::Resource>(secret).unwrap().data("secret").unwrap(), b"annals-secret");
    assert_eq!(server.until_ended(last_run.as_str().unwrap()).await["state"], "complete");
}

#[tokio::test]
#[ignore = "needs SeaweedFS: make test-peers"]
async fn a_kill_in_an_upload_leaves_nothing_stuck_false_or_skipped() {
    let (s3, (mut first, shelved)) = (S3::start().await, Shelved::start(&[]).await);
    let proxy = Proxy::before(&s3.url.parse().unwrap()).await;
    first.apply(&s3_profile(&format!("http://{}", proxy.url.authority()), "annals-secret")).await.ok();
    first.append(noise("large", 14 << 20)).await;
    let action = json!({
        "phases": [{"name": "save", "func": "Snapshot"}],
        "deferPhase": {"name": "clean", "func": "Wait", "args": {"duration": "0s"}},
        "outputArtifacts": {"snapshot": {"keyValue": {"path": "{{ .Phases.save.Output.path }}"}}},
    });
    first.apply(&blueprint(action)).await.ok();
    let start_and_kill = async |server: &mut Server, name: &str, struck| {
        proxy.set(Fault::FreezeInUpload);
        server.act(&format!("b a -p s3 --detach --name={name}")).await;
        until("the first part is in S3", async || proxy.struck() == struck).await;
        server.until_run(name, |status| status["progress"]["sizeUploadedB"] == 8 << 20).await;
        server.kill().await;
    };

    // With S3 gone too, the next leader fails the run.
    start_and_kill(&mut first, "lost", 1).await;
    proxy.set(Fault::Down);
    let mut second = shelved.server(&[]).await;
    let status = second.until_ended("lost").await;
    assert_eq!(phases(&status), ["failed/2", "complete/1"]);
    assert_eq!(status["actions"][0]["artifacts"], Value::Null);
    assert_eq!(s3.files().await, [""; 0]);

    let third = shelved.server(&[]).await;
    start_and_kill(&mut second, "saved", 2).await;
    let status = third.until_ended("saved").await;
    assert_eq!(phases(&status), ["complete/2", "complete/1"]);
    let path = status["actions"][0]["artifacts"]["snapshot"]["keyValue"]["path"].as_str().unwrap();
    assert_eq!(s3.files().await, [format!("prod/{path}")]);
    third.complete("snapshot verify --from=saved").await;
}

#[tokio::test]
#[ignore = "needs SeaweedFS: make test-peers"]
async fn nothing_is_pruned_while_s3_is_down() {
    let (mut s3, (mut setup, shelved)) = (S3::start().await, Shelved::start(&[]).await);
    setup.apply(&s3_profile(&s3.url, "annals-secret")).await.ok();
    setup.run(&["import", "--source=demo", CAPTURE]).await.ok();
    let before = setup.replay("source=demo&namespace=*").await;
    setup.stop().await;
    s3.stop().await;

    let server = shelved.server(&["--retain=1s", "--archive-profile=s3"]).await;
    until("it has tried twice", async || server.metric("annals_retention_failures_total").await >= 2.0).await;
    assert_contains(&server.fail("log prune -o through=100").await, "cannot list s3://backups/prod");
    assert_contains(&server.log(), "nothing is pruned");
    assert_eq!((shelved.database.floor().await, shelved.database.log_rows_of("demo").await), (0, 1334));

    s3.start_again();
    until("it prunes", async || server.floor().await >= 639).await;
    assert!(server.replay("source=demo&namespace=*").await == before);

    // A reader is told, and a tail waits.
    let reader = shelved.server(&[]).await;
    s3.stop().await;
    reader.get("/v1/events?source=demo").await.refused(503, "the archive of positions 1 to");
    let mut tail = reader.stream("source=demo&namespace=*").await;
    s3.start_again();
    assert!(tail.frames(before.len()).await == before);
}

#[tokio::test]
#[ignore = "needs SeaweedFS: make test-peers"]
async fn the_servers_own_credentials_serve_only_a_profile_that_asks() {
    let (s3, database, folder) = (S3::start().await, TestDatabase::new().await, open_temp_dir());
    let mut command = annals(&["serve", "--database-url", database.url.as_str(), &master_key(&folder, "1")]);
    // If the keys were passed over, the metadata service would be asked: that must stay on loopback.
    let server = Server::start(command.envs(KEYS).env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1")).await;
    server.apply(&s3_profile(&s3.url, "wrong-secret")).await.ok();
    server.run(&["profile", "check", "s3"]).await.failed();
    let own =
        "{apiVersion: cr.kanister.io/v1alpha1, kind: Profile, metadata: {name: s3}, credential: {type: instance}}";
    server.apply(own).await.ok();
    server.run(&["profile", "check", "s3"]).await.ok();
}
