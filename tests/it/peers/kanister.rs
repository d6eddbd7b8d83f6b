//! Kanister's own example manifests, which are not part of this repository.

use std::collections::BTreeSet;
use std::path::PathBuf;

use annals::internal::Parameters;
use regex::Regex;
use serde_json::{Value, json};

use super::acting::stage::{Stage, action_set};
use crate::support::*;

/// All that the examples ask for, but for the outputs of phases and the input artifacts.
fn parameters() -> Value {
    let secret = json!({"Data": {
        "aws_access_key_id": "id", "aws_secret_access_key": "key", "password_superuser": "word",
        "username": "user", "password": "word", "postgres-password": "word", "postgresql-password": "word",
    }});
    let workload = json!({"Name": "my-db", "Namespace": "ns", "Pods": ["pod-0"], "PersistentVolumeClaims": {"pod-0": {"data": "/d"}}});
    json!({
        "Time": "2026-12-25T05:00:00.123456789Z",
        "Options": {"pitr": "2026-12-24T23:00:00Z"},
        "StatefulSet": workload, "Deployment": workload, "Namespace": {"Name": "ns"},
        "Secrets": {"aws": secret, "postgres": secret},
        "ConfigMaps": {"location": {"Data": {"bucket": "s3://bucket"}}},
        "Profile": {
            "Location": {"Bucket": "bucket", "Endpoint": "https://s3.test", "Region": "north"},
            "Credential": {"KeyPair": {"ID": "id", "Secret": "key"}, "Secret": null},
            "SkipSSLVerify": false,
        },
        "Object": {
            "metadata": {"name": "db", "namespace": "ns", "labels": {"app.kubernetes.io/instance": "db"}},
            "spec": {"clusterName": "c", "template": {"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "claim"}}]}}},
            "data": {"aws.secret": "a", "aws.region": "r", "postgres.secret": "p", "postgres.instanceid": "i", "postgres.databases": "d"},
        },
        "AnySecret": secret,
    })
}

/// Renders each action's templates, and gives all of the text.
fn render(blueprint: &Value) -> String {
    let (mut parameters, mut rendered) = (parameters(), String::new());
    let paths = Regex::new(r"\.(Phases|ArtifactsIn)\.(\w+)\.(\w+)(?:\.(\w+))?").unwrap();
    for found in paths.captures_iter(&blueprint.to_string()) {
        let value =
            if &found[3] == "Secrets" { parameters["AnySecret"].clone() } else { json!(format!("<{}>", &found[2])) };
        *found.iter().skip(1).flatten().fold(&mut parameters, |part, name| &mut part[name.as_str()]) = value;
    }
    for (name, action) in blueprint["actions"].as_object().unwrap() {
        let result = Parameters::new(&parameters).unwrap().render_all(action);
        rendered +=
            &result.unwrap_or_else(|error| panic!("{}: {name}: {error}", blueprint["metadata"]["name"])).to_string();
    }
    rendered
}

#[tokio::test]
#[ignore = "needs Kanister's examples: make test-peers"]
async fn kanisters_examples_apply_and_render() {
    let folder = PathBuf::from(std::env::var("KANISTER_EXAMPLES").expect("run this with make test-peers"));
    let (server, _database) = Server::fresh().await;
    let (mut rendered, mut kinds) = (String::new(), BTreeSet::new());
    for path in files_in(&folder).iter().filter(|path| path.extension().is_some_and(|it| it == "yaml")) {
        let applied = server.run(&["apply", "--json", "-f", path.to_str().unwrap()]).await;
        if path.ends_with("pgdump-restore-actionset.yaml") {
            assert_contains(
                &applied.failed(),
                "spec.actions[0].artifacts.cloudObject.path: unknown field `path`, expected `keyValue`",
            );
            continue;
        }
        let resource = serde_json::from_str::<Value>(&applied.ok()).unwrap()["Results"][0]["Resource"].take();
        kinds.insert(resource["kind"].to_string());
        if resource["kind"] == "Blueprint" {
            rendered += &render(&resource);
        }
    }
    assert_eq!(kinds.len(), 3);
    for expected in [
        "s3://bucket/backups/ns/my-db/2026-12-25T05-00-00/pg_backup.tar",
        "export PGHOST=$MY_DB_SERVICE_HOST",
        "kanister-c-db-2026-12-25t05-00-00",
        "2026-12-24 23:00:00 GMT",
        r#""pvc":"claim""#,
    ] {
        assert_contains(&rendered, expected);
    }
    let error = server.fail("time-log-bp backup -n kanister --object=Deployment/default/time-logger").await;
    assert_contains(&error, r#"phase "backupToS3": the function "BackupData" is not one that annals runs"#);
}

/// Each container of a Pod, as its name, its image and its command on a line each.
fn containers(pod: &Value) -> String {
    let all = ["initContainers", "containers"]
        .into_iter()
        .flat_map(|list| pod["spec"][list].as_array().into_iter().flatten());
    let describe = |it: &Value| {
        let words = Vec::from_iter(it["command"].as_array().unwrap().iter().filter_map(Value::as_str));
        format!("{} {} {}\n", it["name"].as_str().unwrap(), it["image"].as_str().unwrap(), words.join(" "))
    };
    all.map(describe).collect()
}

/// Their scripts are never run: the control plane has no node, and the test plays the statuses.
#[tokio::test]
#[ignore = "needs Kanister's examples: make test-peers"]
async fn kanisters_examples_get_as_far_as_their_pods_and_commands() {
    let folder = PathBuf::from(std::env::var("KANISTER_EXAMPLES").expect("run this with make test-peers"));
    let audit = open_temp_dir();
    let (requests, policy) = (
        audit.path().join("log"),
        concat!("--audit-policy-file=", env!("CARGO_MANIFEST_DIR"), "/deploy/audit-policy.yaml"),
    );
    let rules =
        json!([{"apiGroups": ["cassandra.k8ssandra.io"], "resources": ["*"], "verbs": ["get", "create", "delete"]}]);
    let (mut stage, server) = Stage::start(rules, &[policy, &format!("--audit-log-path={}", requests.display())]).await;
    stage.deploy("StatefulSet", "my-db", 1).await;
    for words in [
        "secret generic aws --from-literal=aws_access_key_id=the-id --from-literal=aws_secret_access_key=the-key",
        "secret generic my-db --from-literal=password_superuser=super --from-literal=postgresql-password=wale-word",
        "secret generic my-db-postgresql --from-literal=postgres-password=kopia-word",
        "configmap location --from-literal=bucket=s3://bucket",
    ] {
        stage.plane.kubectl(&format!("-n shop create {words}"), "").await;
    }
    let profile = std::fs::read_to_string(folder.join("time-log-s3-profile.yaml"))
        .unwrap()
        .replace("endpoint: XXXX", "endpoint: https://s3.invalid");
    server.apply(&profile).await.ok();
    let keys = "{aws_access_key_id: profile-id, aws_secret_access_key: profile-key}";
    server
        .apply(&format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: aws-creds, namespace: kanister}}, stringData: {keys}}}"
        ))
        .await
        .ok();

    let (mut runnable, own_name) = (Vec::new(), Regex::new(r"(?m)^  name: .*$").unwrap());
    for path in files_in(&folder).iter().filter(|path| path.to_str().unwrap().ends_with("-blueprint.yaml")) {
        // Two of them have one name.
        let name = path.file_name().unwrap().to_str().unwrap().trim_end_matches("-blueprint.yaml");
        let text = std::fs::read_to_string(path).unwrap();
        let text = own_name.replace(&text, format!("  name: {name}"));
        let warnings = server.apply(&text).await;
        assert!(warnings.success, "{warnings:?}");
        runnable.extend(warnings.stderr.is_empty().then(|| name.to_owned()));
    }
    assert_eq!(runnable, ["k8ssandra", "pgdump", "postgres-kopia", "postgres-wale"]);

    let start = async |blueprint: &str, action: &str, object: Value, artifacts: Value| {
        let fields = json!({
            "blueprint": blueprint, "name": action, "object": object, "artifacts": artifacts,
            "profile": {"name": "s3-profile", "namespace": "kanister"},
            "secrets": {"aws": {"name": "aws"}, "postgres": {"name": "my-db"}}, "configMaps": {"location": {"name": "location"}},
        });
        let name = format!("{blueprint}-{action}");
        server.apply(&action_set(&name, fields)).await.ok();
        name
    };
    let db = json!({"kind": "StatefulSet", "namespace": "shop", "name": "my-db"});
    let shop = json!({"kind": "Namespace", "namespace": "shop", "name": "shop"});
    let artifacts = json!({
        "cloudObject": {"keyValue": {"path": "s3://bucket/one.tar"}}, "pgBackup": {"kopiaSnapshot": "snap-1"},
        "manifest": {"keyValue": {"path": "old/manifest.txt", "prefix": "old"}},
    });
    let (task, tools) = (
        "container ghcr.io/kanisterio/postgres-task",
        "ghcr.io/kanisterio/kanister-tools:0.117.0 bash -o errexit -o pipefail -c",
    );
    let wale = "container ghcr.io/kanisterio/postgresql:0.117.0 bash -o errexit";
    let pods: [(&str, &str, &[&str]); 7] = [
        (
            "pgdump",
            "backup",
            &[task, "ACCESS_KEY=the-key\n", "PGHOST=$MY_DB_SERVICE_HOST\n", "\"s3://bucket/backups/shop/my-db/2"],
        ),
        ("pgdump", "restore", &[task, "PGPASSWORD=super\n", "aws s3 cp s3://bucket/one.tar backup.tar"]),
        (
            "postgres-kopia",
            "backup",
            &[
                &format!("init {tools} mkfifo"),
                &format!("output {tools}"),
                "background postgres:17-bookworm bash",
                "PGPASSWORD='kopia-word'",
                r#""KeyPair":{"ID":"profile-id","Secret":"profile-key"}"#,
            ],
        ),
        (
            "postgres-kopia",
            "restore",
            &[
                &format!("background {tools}"),
                "kopia_snap='snap-1'",
                "PGHOST='my-db-postgresql.shop.svc.cluster.local'",
            ],
        ),
        ("postgres-kopia", "delete", &[&format!("container {tools}"), "kando location delete --profile '{"]),
        (
            "postgres-wale",
            "restore",
            &[wale, r#"s3_path="s3://XXXX/old/manifest.txt""#, r#"AWS_ACCESS_KEY_ID="profile-id""#],
        ),
        ("postgres-wale", "delete", &[wale, r#"aws_args+=(--endpoint "https://s3.invalid")"#]),
    ];
    for (blueprint, action, expected) in pods {
        let name =
            start(blueprint, action, if action == "delete" { shop.clone() } else { db.clone() }, artifacts.clone())
                .await;
        let pod = stage.pod_of(&server, &name).await;
        expected.iter().for_each(|part| assert_contains(&containers(&pod), part));
        if name == "postgres-wale-restore" {
            assert_eq!(pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"], "data-my-db-0");
            assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"], "/bitnami/postgresql");
        }
        stage.report(&pod, json!({"phase": "Succeeded"})).await;
        let status = stage.with_ready_pods(server.until_ended(&name)).await;
        assert!(phases(&status).iter().all(|phase| phase == "complete/1"), "{status}");
    }

    // The API server has no node to pass the command to, but its audit log has it.
    server.until_ended(&start("postgres-wale", "backup", db, json!({})).await).await;
    let requests = json_lines(&std::fs::read_to_string(requests).unwrap());
    let exec =
        requests.iter().find(|it| it["objectRef"]["subresource"] == "exec").unwrap()["requestURI"].as_str().unwrap();
    let (path, query) = exec.split_once('?').unwrap();
    let words =
        url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "command" || name == "container");
    let words = Vec::from_iter(words.map(|(_, word)| word)).join(" ");
    assert_eq!(path, "/api/v1/namespaces/shop/pods/my-db-0/exec");
    for part in
        ["my-db bash -o errexit -o pipefail", r#"PGPASSWORD="wale-word" envdir"#, "s3://XXXX/postgres-backups/my-db/"]
    {
        assert_contains(&words, part);
    }

    for kind in ["CassandraDatacenter", "CassandraBackup", "CassandraRestore"] {
        stage.plane.define(kind, "cassandra.k8ssandra.io", "v1alpha1").await;
    }
    let api_version = "cassandra.k8ssandra.io/v1alpha1";
    stage.apply(&json!({"apiVersion": api_version, "kind": "CassandraDatacenter", "metadata": {"name": "dc1"}, "spec": {"clusterName": "ring"}})).await;
    let object = json!({"apiVersion": "v1alpha1", "group": "cassandra.k8ssandra.io", "resource": "cassandradatacenters", "namespace": "shop", "name": "dc1"});
    let mut artifacts = json!({});
    for (action, spec) in
        [("backup", r#""cassandraDatacenter":"dc1""#), ("restore", r#""backup":"kanister-ring-dc1-2"#)]
    {
        let name = start("k8ssandra", action, object.clone(), artifacts.clone()).await;
        let status = server.until_run(&name, |status| phases(status).get(1).is_some_and(|it| it == "running/1")).await;
        let made = status["actions"][0]["phases"][0]["output"]["name"].as_str().unwrap();
        let path = format!("/apis/{api_version}/namespaces/shop/cassandra{action}s/{made}");
        assert_contains(stage.plane.request(reqwest::Method::GET, &path, None).await.text(), spec);
        stage.patch(&path, json!({"status": {"finishTime": "now", "finished": ["node"], "restoreKey": "key"}})).await;
        let mut status = server.until_ended(&name).await;
        assert_eq!(status["state"], "complete", "{status}");
        if action == "backup" {
            artifacts = status["actions"][0]["artifacts"].take();
        }
    }
    assert_eq!(server.until_ended(&start("k8ssandra", "delete", object, artifacts).await).await["state"], "complete");
    assert_eq!(stage.plane.kubectl("-n shop get cassandrabackups,cassandrarestores -o name", "").await, "");
    stage.plane.stop().await;
}
