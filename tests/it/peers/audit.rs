//! A real API server's audit webhook and audit file.

use super::control_plane::{AuditWebhook, ControlPlane};
use crate::support::*;

async fn until_rows(database: &TestDatabase, sql: &str, count: usize) -> String {
    until(sql, async || database.query(sql).await.lines().count() >= count).await;
    database.query(sql).await
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_shipped_files_bring_each_write_over_https_with_a_token_that_only_sends() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let server = Server::guarded(&database.url).await;
    let token = server.token_with(include_str!("../../../deploy/audit-sender.hcl")).await;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let ca_file = write_file(&folder, "cert.pem", &identity.cert.pem());
    let key = write_file(&folder, "key.pem", &identity.signing_key.serialize_pem());
    let secure = Server::listed(&database.url, &["--acl", "--tls-cert", &ca_file, "--tls-key", &key]).await;
    let file = write_file(&folder, "audit.log", "");
    let webhook = AuditWebhook { url: &secure.url, source: "prod", token: &token, ca_file: &ca_file };
    let plane = ControlPlane::start_audited(true, webhook, &[&format!("--audit-log-path={file}")]).await;

    for command in [
        "create deployment web --image=example.invalid/web:1",
        "set env deployment/web PASSWORD=hunter2",
        r#"patch deployment web --type=json -p [{"op":"replace","path":"/spec/template/spec/containers/0/env/0/value","value":"hunter3"}]"#,
        "scale deployment web --replicas=2 --as=oncall --as-group=system:masters",
        "create secret generic web --from-literal=password=hunter4",
        "delete deployment web --dry-run=server",
        "delete deployment web",
    ] {
        plane.kubectl(command, "").await;
    }
    let by_admin = "SELECT concat_ws(' ', source, impersonated_user, verb, resource, nullif(subresource, ''), code, level,
                                     CASE WHEN dry_run THEN 'dry' END)
                    FROM annals.kubernetes_audit WHERE name = 'web' AND username = 'admin' AND user_agent LIKE 'kubectl%'
                    ORDER BY received_at";
    let expected = [
        "prod create deployments 201 RequestResponse",
        "prod patch deployments 200 RequestResponse",
        "prod patch deployments 200 RequestResponse",
        "prod oncall patch deployments scale 200 RequestResponse",
        "prod create secrets 201 Metadata",
        "prod delete deployments 200 RequestResponse dry",
        "prod delete deployments 200 RequestResponse",
    ];
    assert_eq!(until_rows(&database, by_admin, expected.len()).await, expected.join("\n"));

    // The controllers' echoes are there, with the names that the API server made up.
    let pods = "SELECT verb FROM annals.kubernetes_audit WHERE resource = 'pods' AND name LIKE 'web-%'";
    until_rows(&database, &format!("{pods} AND verb = 'create'"), 1).await;
    until_rows(&database, &format!("{pods} AND verb = 'delete'"), 1).await;
    let unwanted = "SELECT DISTINCT request_uri FROM annals.kubernetes_audit WHERE verb IN ('get', 'list', 'watch')
                    OR resource IN ('', 'leases', 'events') OR subresource = 'status' OR stage = 'RequestReceived'";
    assert_eq!(database.query(unwanted).await, "");

    // All that the file has comes by the webhook too, and is the same event.
    let logged = std::fs::read_to_string(&file).unwrap();
    let logged = &logged[..=logged.rfind('\n').unwrap()];
    assert!(["hunter2", "hunter3", "fieldsV1"].iter().all(|text| logged.contains(text)));
    let id = |line: &str| line.parse::<serde_json::Value>().unwrap()["auditID"].as_str().unwrap().to_owned();
    let ids = Vec::from_iter(logged.lines().map(id));
    let sql = format!("SELECT 1 FROM annals.kubernetes_audit WHERE audit_id = ANY ('{{{}}}')", ids.join(","));
    until_rows(&database, &sql, ids.len()).await;
    let copy = write_file(&folder, "copy.log", logged);
    assert_contains(&server.run(&["import", "--source=prod", &copy]).await.ok(), "stored 0 of");

    let stored = server.get("/v1/event/stream?follow=false&source=prod:audit&namespace=*").await;
    assert_contains(stored.text(), "PASSWORD");
    assert!(!stored.text().contains("hunter") && !stored.text().contains("fieldsV1"));
    assert_eq!(server.source("prod:audit").await["Gaps"], 0);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_server_without_access_control_takes_the_webhook_over_plain_http() {
    let (server, database) = Server::fresh().await;
    let webhook = AuditWebhook { url: &server.url, source: "k8s", ..AuditWebhook::default() };
    let plane = ControlPlane::start_audited(false, webhook, &[]).await;
    plane.kubectl("create configmap settings", "").await;
    let sql = "SELECT e.payload #>> '{responseObject,metadata,resourceVersion}'
               FROM annals.kubernetes_audit a JOIN annals.events e USING (position) WHERE a.name = 'settings'";
    assert_eq!(
        plane.get("configmap settings").await["metadata"]["resourceVersion"],
        until_rows(&database, sql, 1).await
    );
}
