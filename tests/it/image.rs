//! The image with Postgres, run in Docker as a kubelet would run the chart's Pod. `make test-docker` builds it.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use serde_json::Value;

use crate::peers::chart::{admitted_pod, decoded, helm, restricted_plane};
use crate::support::*;

/// It is removed when it is dropped.
struct Container(String);

impl Drop for Container {
    fn drop(&mut self) {
        let docker =
            |arguments: &[&str]| std::process::Command::new("docker").args(arguments).arg(&self.0).output().unwrap();
        if std::thread::panicking() {
            eprintln!("{}", String::from_utf8_lossy(&docker(&["logs"]).stderr));
        }
        docker(&["rm", "--force", "--volumes"]);
    }
}

async fn docker(arguments: &[&str]) -> Output {
    run(piped("docker").args(arguments), b"").await
}

/// Gives a file or a folder to root and the Pod's group.
fn share(path: &Path, group: u32, mode: u32) {
    chown(path, Some(0), Some(group)).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[tokio::test]
#[ignore = "needs Docker, root and the image: make test-docker"]
async fn it_runs_with_the_charts_arguments_as_non_root_on_a_read_only_file_system() {
    let mut plane = restricted_plane().await;
    helm(&plane, "-n annals install annals CHART", "").await.ok();
    let (pod, keys) =
        (admitted_pod(&plane, 1).await["spec"].take(), plane.get("-n annals secret annals-keys").await["data"].take());
    let authority = std::fs::read_to_string(plane.folder.path().join("ca.crt")).unwrap();
    plane.stop().await;

    let (container, context, folder) = (&pod["containers"][0], &pod["securityContext"], open_temp_dir());
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    let group = context["fsGroup"].as_u64().unwrap() as u32;
    let name = Container(format!("annals-chart-{}", std::process::id()));
    let fixed = "run --detach --read-only --cap-drop=ALL --security-opt=no-new-privileges --network=none \
                 --env=KUBERNETES_SERVICE_HOST=127.0.0.1 --env=KUBERNETES_SERVICE_PORT=6443";
    let mut arguments = Vec::from_iter(fixed.split_whitespace().map(str::to_owned));
    arguments
        .extend([format!("--name={}", name.0), format!("--user={}:{}", context["runAsUser"], context["runAsGroup"])]);
    for mount in container["volumeMounts"].as_array().unwrap() {
        let volume = mount["name"].as_str().unwrap();
        let files = match volume {
            "keys" => Vec::from(["master-key", "token"].map(|name| (name, decoded(&keys[name])))),
            "data" | "tmp" => Vec::new(),
            _ => {
                vec![("ca.crt", authority.clone()), ("namespace", "annals".to_owned()), ("token", "unused".to_owned())]
            }
        };
        let path = folder.path().join(volume);
        std::fs::create_dir(&path).unwrap();
        share(&path, group, 0o2775);
        for (name, text) in files {
            std::fs::write(path.join(name), text).unwrap();
            share(&path.join(name), group, 0o440);
        }
        let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
        arguments.push(format!("--volume={}:{}:{mode}", path.display(), mount["mountPath"].as_str().unwrap()));
    }
    arguments.push(std::env::var("ANNALS_TEST_IMAGE").expect("run this with make test-docker"));
    arguments.extend(container["args"].as_array().unwrap().iter().filter_map(Value::as_str).map(str::to_owned));
    docker(&Vec::from_iter(arguments.iter().map(String::as_str))).await.ok();

    let token = format!("--env=ANNALS_TOKEN={}", decoded(&keys["token"]));
    let ask = async |words: &[&str]| docker(&[&["exec", &token, &name.0, "annals"], words].concat()).await;
    let until_healthy = async || until("it is healthy", async || ask(&["status", "--health"]).await.success).await;
    until_healthy().await;
    assert_contains(&ask(&["status"]).await.ok(), "kubernetes");
    assert_contains(&ask(&["acl", "bootstrap"]).await.failed(), "already done");
    assert_contains(&docker(&["exec", &name.0, "annals", "replay"]).await.failed(), "denied");
    ask(&["acl", "token", "create", "--name=kept", "--management"]).await.ok();
    for stop in ["stop", "kill"] {
        docker(&[stop, &name.0]).await.ok();
        docker(&["start", &name.0]).await.ok();
        until_healthy().await;
        assert_contains(&ask(&["acl", "token", "list"]).await.ok(), "kept");
        assert_contains(&ask(&["sql", "SELECT 6 * 7"]).await.ok(), "42");
    }
}
