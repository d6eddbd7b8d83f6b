//! Runs whose Pods are real: a kubelet and containerd from `tests/peers/kubelet-dev`. `make test-heavy` runs these in a
//! network that has no route out.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::peers::acting::stage::{Stage, action_set, claim_spec, phase, workload};
use crate::support::*;

const IMAGE: &str = "localhost/busybox:1";

/// The node and its containers end when it is dropped.
async fn start_node(stage: &Stage) -> Child {
    let mut launcher = piped(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/kubelet-dev"));
    launcher.env_clear().env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    launcher.env("KUBELET_PREFIX", std::env::var("ANNALS_TEST_KUBELET").expect("run this with make test-heavy"));
    launcher.arg(stage.plane.folder.path()).arg(free_ports().to_string()).stderr(std::process::Stdio::inherit());
    let (mut child, path) = (launcher.spawn().unwrap(), "/api/v1/nodes/127.0.0.1");
    until("the node is ready", async || {
        let log = std::fs::read_to_string(stage.plane.folder.path().join("kubelet.log")).unwrap_or_default();
        assert!(child.try_wait().unwrap().is_none(), "kubelet-dev has ended: {log}");
        stage.plane.request(Method::GET, path, None).await.text().contains("KubeletReady")
    })
    .await;
    // No controller here does it.
    stage.patch(path, json!({"spec": {"taints": null}})).await;
    child
}

/// Binds a claim to a new folder, as no controller here does.
async fn bind_claim(stage: &Stage, name: &str) -> PathBuf {
    let (folder, mut spec) = (stage.plane.folder.path().join(name), claim_spec());
    std::fs::create_dir(&folder).unwrap();
    spec["volumeName"] = name.into();
    let metadata = json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    let claims = "/api/v1/namespaces/shop/persistentvolumeclaims";
    let claim = stage.plane.request(Method::POST, claims, Some(json!({"metadata": metadata, "spec": spec}))).await;
    let uid = serde_json::from_str::<Value>(claim.text()).unwrap()["metadata"]["uid"].take();
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": folder},
        "claimRef": {"namespace": "shop", "name": name, "uid": uid},
    });
    stage
        .apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
        .await;
    stage.patch(&format!("{claims}/{name}/status"), json!({"status": {"phase": "Bound"}})).await;
    folder
}

fn sh(script: &str) -> Value {
    json!(["sh", "-c", script])
}

fn output_line(key: &str, value: &str) -> String {
    format!(r####"echo "###Phase-output###: {{\"key\":\"{key}\",\"value\":\"{value}\"}}""####)
}

#[tokio::test]
#[ignore = "needs a kubelet and root: make test-heavy"]
async fn a_volume_is_dumped_and_restored_with_the_leader_killed_in_each_phase() {
    let (mut stage, mut server) = Stage::start(json!([]), &[]).await;
    let _node = start_node(&stage).await;
    let (data, backups) = (bind_claim(&stage, "data-db-0").await, bind_claim(&stage, "backups").await);
    // Each phase lasts until the test has made a file.
    let gates = stage.plane.folder.path().join("gates");
    std::fs::create_dir(&gates).unwrap();
    let open = |name: &str| std::fs::write(gates.join(name), "").unwrap();
    let pass = |name: &str| format!("until rm /gates/{name} 2>/dev/null; do sleep 0.1; done");
    let (volume, mount) =
        (json!({"name": "gates", "hostPath": {"path": gates}}), json!({"name": "gates", "mountPath": "/gates"}));
    let script = format!("trap '{}; exit' TERM; {}; touch /tmp/ready; sleep inf & wait", pass("0"), pass("2"));
    let probe = json!({"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1});
    let mut db = workload("StatefulSet", "db", 1, json!({"command": sh(&script), "readinessProbe": probe}));
    let spec = &mut db["spec"]["template"]["spec"];
    spec["containers"][0]["volumeMounts"].as_array_mut().unwrap().push(mount.clone());
    spec["volumes"] = json!([volume]);
    open("2");
    stage.apply(&db).await;
    stage.until_ready("db", 1).await;
    std::fs::write(data.join("orders"), "all of them").unwrap();
    server.run(&["apply", "-f", "examples/volume-blueprint.yaml"]).await.ok();

    let gate = json!({"name": "gate", "image": IMAGE, "command": sh(&format!("echo ran >> /gates/trace; {}", pass("1"))), "volumeMounts": [mount]});
    let mut artifacts = json!({});
    for (runs, action) in [(1, "backup"), (2, "restore")] {
        let fields = json!({
            "blueprint": "volume", "name": action, "object": {"kind": "StatefulSet", "name": "db"}, "options": {"image": IMAGE},
            "artifacts": artifacts, "podOverride": {"initContainers": [gate], "volumes": [volume]},
        });
        server.apply(&action_set(action, fields)).await.ok();
        let traced = || std::fs::read_to_string(gates.join("trace")).unwrap_or_default().lines().count();
        for number in 0..3 {
            until(&format!("phase {number} of {action} has had its effect"), async || match number {
                0 => stage.replicas("statefulsets", "db").await == 0,
                1 => traced() == runs,
                _ => stage.replicas("statefulsets", "db").await == 1,
            })
            .await;
            stage.replace(&mut server).await;
            server.until_run(action, |status| phases(status)[number] == "running/2").await;
            open(&number.to_string());
        }
        let mut status = server.until_ended(action).await;
        assert_eq!(phases(&status), ["complete/2"; 3], "{status}");
        assert_eq!((traced(), stage.pods("annals/run").await.len()), (runs, 0));
        assert_eq!(stage.pods("app=db").await[0]["status"]["containerStatuses"][0]["ready"], true);
        if action == "backup" {
            artifacts = status["actions"][0]["artifacts"].take();
            assert_eq!(files_in(&backups), [backups.join(artifacts["dump"]["keyValue"]["file"].as_str().unwrap())]);
            std::fs::rename(data.join("orders"), data.join("damage")).unwrap();
        }
    }
    assert_eq!(files_in(&data), [data.join("orders")]);
    assert_eq!(std::fs::read_to_string(data.join("orders")).unwrap(), "all of them");

    // After a failure too, it is scaled back.
    std::fs::remove_file(&files_in(&backups)[0]).unwrap();
    ["0", "2"].into_iter().for_each(open);
    let error = server.fail("volume restore --from=backup").await;
    assert_contains(
        &error,
        "its container \"container\" has ended with exit code 1. It printed last:\ntar: can't open",
    );
    assert_eq!((stage.replicas("statefulsets", "db").await, files_in(&data).len()), (1, 1));
    stage.plane.stop().await;
}

#[tokio::test]
#[ignore = "needs a kubelet and root: make test-heavy"]
async fn commands_give_outputs_and_their_last_words_without_secrets() {
    let (mut stage, server) = Stage::start(json!([]), &[]).await;
    let _node = start_node(&stage).await;
    bind_claim(&stage, "files").await;
    stage.apply(&workload("Deployment", "web", 2, json!({}))).await;
    stage.plane.kubectl("-n shop create secret generic login --from-literal=word=pw123", "").await;
    stage.until_ready("web", 2).await;
    let words = "b a --cluster=prod --object=deployment/web --secret=s=login";
    let prepare = async |func: &str, args: Value| {
        server.apply(&blueprint(json!({"phases": [phase("p", func, args)]}))).await.ok()
    };
    let all_pods = "{{ range .Deployment.Pods }}{{ . }} {{ end }}";
    let calls = |script: &str| {
        let (command, one_pod) = (sh(script), "{{ index .Deployment.Pods 0 }}");
        [
            ("KubeTask", json!({"image": IMAGE, "command": command})),
            (
                "PrepareData",
                json!({"namespace": "shop", "image": IMAGE, "command": command, "volumes": {"files": "/f"}, "failOnError": true}),
            ),
            ("KubeExec", json!({"namespace": "shop", "pod": one_pod, "command": command})),
            ("KubeExecAll", json!({"namespace": "shop", "pods": all_pods, "containers": "web", "command": command})),
        ]
    };
    // containerd 1.6 loses the end of a log that is still being copied as the container exits.
    for (func, args) in
        calls(&format!("{}; seq 100000; sleep 2; {}", output_line("k", "first"), output_line("k", "$((6 * 7))")))
    {
        prepare(func, args).await;
        assert_eq!(server.complete(words).await, json!({"k": "42"}), "{func}");
    }
    for (func, args) in calls("seq 100 >&2; echo wrong password {{ .Secrets.s.Data.word | toString }} >&2; exit 3") {
        prepare(func, args).await;
        let error = server.fail(words).await;
        assert_contains(&error, "exit code 3. It printed last:\n92\n93");
        assert!(error.ends_with("\nwrong password [secret]"), "{error}");
    }
    prepare(
        "PrepareData",
        json!({"namespace": "shop", "image": IMAGE, "command": "false", "volumes": {"files": "/f"}}),
    )
    .await;
    assert_contains(server.complete(words).await["ignoredError"].as_str().unwrap(), "exit code 1");

    let pipe = |writer: &str| {
        json!({
            "initImage": IMAGE, "initCommand": ["mkfifo", "/tmp/data"], "sharedVolumeMedium": "Memory",
            "backgroundImage": IMAGE, "backgroundCommand": sh(writer),
            "outputImage": IMAGE, "outputCommand": sh(&output_line("k", "$(cat /tmp/data)")),
        })
    };
    prepare("MultiContainerRun", pipe("echo piped > /tmp/data")).await;
    assert_eq!(server.complete(words).await, json!({"k": "piped"}));
    for (func, args, cause) in [
        // The other end of the pipe would wait for ever.
        (
            "MultiContainerRun",
            pipe("echo no database; exit 2"),
            "\"background\" has ended with exit code 2. It printed last:\nno database",
        ),
        ("KubeTask", json!({"image": IMAGE, "command": "none"}), "executable file not found"),
        ("KubeTask", json!({"image": "localhost/none:1", "command": "true"}), "cannot start: "),
        (
            "KubeExec",
            json!({"namespace": "shop", "pod": "{{ index .Deployment.Pods 0 }}", "command": "none"}),
            "executable file not found",
        ),
        (
            "KubeExecAll",
            json!({"namespace": "shop", "pods": all_pods, "containers": "web none", "command": "true"}),
            "2 of 4 commands have failed",
        ),
    ] {
        prepare(func, args).await;
        assert_contains(&server.fail(words).await, cause);
    }

    prepare("KubeTask", json!({"image": IMAGE, "command": ["sleep", "inf"]})).await;
    server.act("b a --cluster=prod --detach --name=long").await;
    until("it runs", async || stage.pod_of(&server, "long").await["status"]["phase"] == "Running").await;
    server.run(&["cancel", "long"]).await.ok();
    assert_eq!(stage.pods("annals/run").await, [] as [Value; 0]);
    assert!(!(server.run(&["export"]).await.ok() + &server.log()).contains("pw123"));
    stage.plane.stop().await;
}
