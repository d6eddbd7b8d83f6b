//! Kanister's own example manifests, which are not part of this repository.

use std::collections::BTreeSet;
use std::path::PathBuf;

use annals::internal::Parameters;
use regex::Regex;
use serde_json::{Value, json};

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
