//! Runs on a real control plane. It has no node, so the tests play the statuses of Pods. What needs a container to run
//! is in `kubelet`.

pub mod stage;

use serde_json::{Value, json};

use self::stage::{Stage, action_set, claim_spec, phase, workload};
use crate::support::*;

fn task(more: Value) -> Value {
    let mut args = json!({"image": "tool", "command": ["work", "{{ index .Options \"word\" }}"]});
    args.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    phase("task", "KubeTask", args)
}

fn error(status: &Value) -> &str {
    status["error"]["message"].as_str().unwrap_or_else(|| panic!("{status}"))
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_next_leader_knows_the_workload_as_it_was_and_attaches_to_the_pod() {
    let (mut stage, mut server) = Stage::start(json!([]), &[]).await;
    stage.apply(&workload("StatefulSet", "db", 11, json!({"env": [{"name": "WORD", "value": "hunter2-env"}]}))).await;
    stage.with_ready_pods(stage.until_ready("db", 11)).await;
    stage.plane.kubectl("-n shop create secret generic login --from-literal=word=hunter2-hunter2", "").await;
    stage.plane.kubectl("-n shop create configmap place --from-literal=dir=/srv", "").await;
    let seen = "{{ .StatefulSet.Pods }} {{ index .StatefulSet.Containers 0 }} {{ .ConfigMaps.c.Data.dir }} \
                {{ index .StatefulSet.PersistentVolumeClaims \"db-1\" | toJson }} {{ .Secrets.s.Data.word | toString }} \
                {{ range .Object.spec.template.spec.containers }}{{ (index .env 0).value }}{{ end }}";
    let blueprint_override =
        json!({"activeDeadlineSeconds": 600, "priority": null, "hostname": "blueprint", "subdomain": "kept"});
    let args =
        json!({"namespace": "shop", "image": "tool", "command": ["work", seen], "podOverride": blueprint_override});
    let back = "{{ if eq (len .StatefulSet.Pods) 11 }}{{ .Object.spec.replicas }}{{ end }}";
    let action = json!({
        "phases": [phase("stop", "ScaleWorkload", json!({"replicas": 0})), phase("work", "PrepareData", args)],
        "deferPhase": phase("start", "ScaleWorkload", json!({"replicas": back})),
    });
    server.apply(&blueprint(action)).await.ok();
    // It holds the first phase until the leader has changed.
    let last_pod = "/api/v1/namespaces/shop/pods/db-0";
    stage.patch(last_pod, json!({"metadata": {"finalizers": ["test/hold"]}})).await;
    let fields = json!({
        "object": {"kind": "statefulset", "name": "db"}, "secrets": {"s": {"name": "login"}},
        "configMaps": {"c": {"name": "place", "namespace": "shop"}}, "podOverride": {"hostname": "set"},
    });
    server.apply(&action_set("r", fields)).await.ok();
    until("it is scaled down", async || stage.replicas("statefulsets", "db").await == 0).await;
    assert!(!stage.shelved.database.dump().await.contains("hunter2"));
    server.act("b a --cluster=prod --object=sts/shop/db --detach --name=second").await;
    server.until_run("second", |status| status["message"] == "waiting for another run on the same object to end").await;
    server.run(&["cancel", "second"]).await.ok();
    let moved = action_set("r", json!({})).replace("prod", "other");
    assert_contains(&server.apply(&moved).await.failed(), "cannot change while");
    stage.replace(&mut server).await;
    server.until_run("r", |status| phases(status)[0] == "running/2").await;
    stage.patch(last_pod, json!({"metadata": {"finalizers": null}})).await;

    let pod = stage.pod_of(&server, "r").await;
    let (spec, labels) = (&pod["spec"], &pod["metadata"]["labels"]);
    let names = Vec::from_iter((0..11).map(|number| format!("db-{number}"))).join(" ");
    let command = format!(r#"[{names}] [db] /srv {{"data-db-1":"/data"}} hunter2-hunter2 hunter2-env"#);
    assert_eq!(spec["containers"][0]["command"], json!(["work", command]));
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["mountPath"], "/mnt/prepare_data/data-db-0");
    assert_eq!(
        json!([spec["hostname"], spec["subdomain"], spec["activeDeadlineSeconds"]]),
        json!(["set", "kept", 600])
    );
    assert_eq!(json!([labels["createdBy"], labels["kanister.io/JobID"]]), json!(["kanister", "7"]));
    stage.replace(&mut server).await;
    server.until_run("r", |status| phases(status)[1] == "running/2").await;
    stage.report(&pod, json!({"phase": "Succeeded"})).await;

    until("it is scaled back", async || stage.replicas("statefulsets", "db").await == 11).await;
    assert_eq!(stage.pods("annals/run").await, [] as [Value; 0]);
    stage.replace(&mut server).await;
    let status = stage.with_ready_pods(server.until_ended("r")).await;
    assert_eq!(phases(&status), ["complete/2", "complete/2", "complete/2"], "{status}");
    assert_eq!(status["actions"][0]["phases"][0]["output"], json!({"originalReplicaCount": "11"}));
    assert_eq!(status["actions"][0]["deferPhase"]["output"], json!({"originalReplicaCount": "0"}));

    let recorded = server
        .replay(&format!("source=prod&namespace=*&topic=Pod:{}", pod["metadata"]["name"].as_str().unwrap()))
        .await;
    let uids = recorded.iter().map(|frame| events(frame)[0]["Payload"]["metadata"]["uid"].to_string());
    assert_eq!(std::collections::BTreeSet::from_iter(uids).len(), 1);
    assert!(!(server.run(&["export"]).await.ok() + &server.log()).contains("hunter2"));
    stage.plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn no_pod_is_left_and_one_that_cannot_start_says_why() {
    let (mut stage, server) = Stage::start(json!([]), &[]).await;
    server.apply(&blueprint(json!({"phases": [task(json!({}))]}))).await.ok();
    let start = async |name: &str| {
        server.act(&format!("b a --cluster=prod --detach --name={name}")).await;
        stage.pod_of(&server, name).await
    };
    let ended = async |name: &str| {
        let status = server.until_ended(name).await;
        assert_eq!(stage.pods("annals/run").await, [] as [Value; 0]);
        error(&status).to_owned()
    };
    let mut cancelled = start("cancelled").await;
    server.run(&["cancel", "cancelled"]).await.ok();
    assert_contains(&ended("cancelled").await, "the run was cancelled");

    let waiting =
        json!({"name": "container", "state": {"waiting": {"reason": "InvalidImageName", "message": "no good"}}});
    stage.report(&start("unnamed").await, json!({"containerStatuses": [waiting]})).await;
    assert_contains(&ended("unnamed").await, "cannot start: InvalidImageName: no good");
    stage
        .report(&start("evicted").await, json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}))
        .await;
    assert_contains(&ended("evicted").await, "Evicted: low on memory");
    start("deleted").await;
    stage.plane.kubectl("-n shop delete pod -l annals/run", "").await;
    assert_contains(&ended("deleted").await, "was deleted before it had ended");

    let mut slow = task(json!({}));
    slow["timeout"] = "4s".into();
    server.apply(&blueprint(json!({"phases": [slow]}))).await.ok();
    start("slow").await;
    assert_contains(&ended("slow").await, "has not started: Unschedulable: no nodes available");
    for (args, cause) in [
        (
            json!({"namespace": "kube-system"}),
            "the namespace kube-system is out of bounds: on prod, runs act only in shop",
        ),
        (json!({"podOverride": {"nodeSelecter": {}}}), r#"unknown field "spec.nodeSelecter""#),
        (json!({"podOverride": {"serviceAccountName": "none"}}), r#"serviceaccount "none" not found"#),
    ] {
        server.apply(&blueprint(json!({"phases": [task(args)]}))).await.ok();
        assert_contains(&server.fail("b a --cluster=prod").await, cause);
    }

    // As a leader would that was frozen just before it created the Pod.
    cancelled["metadata"] = json!({"name": "late", "labels": cancelled["metadata"]["labels"]});
    (cancelled["apiVersion"], cancelled["kind"]) = ("v1".into(), "Pod".into());
    stage.apply(&cancelled).await;
    until("it is swept away", async || stage.pods("annals/run").await.is_empty()).await;
    stage.plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn objects_are_created_patched_awaited_and_deleted_under_the_runs_name() {
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch", "delete"]}]);
    let (mut stage, server) = Stage::start(rules, &[]).await;
    stage.deploy("Deployment", "web", 2).await;
    stage.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "files"}, "spec": claim_spec()})).await;
    let made = ["apiVersion", "group", "resource", "name", "namespace"]
        .map(|key| (key, format!("{{{{ .Phases.make.Output.{key} }}}}")));
    let made = Value::from_iter(made);
    let spec = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: first}\n---\n\
                apiVersion: v1\nkind: ConfigMap\nmetadata: {generateName: note-}\ndata: {pods: '{{ len .Deployment.Pods }}'}";
    let condition =
        json!({"objectReference": made, "condition": r#"{{ and (eq .data.pods "2") (eq .data.more "yes") }}"#});
    let never = json!({"objectReference": made, "condition": "false"});
    let phases = [
        phase("make", "KubeOps", json!({"operation": "create", "namespace": "shop", "spec": spec})),
        phase("mend", "KubeOps", json!({"operation": "patch", "objectReference": made, "spec": "data: {more: 'yes'}"})),
        phase("wait", "WaitV2", json!({"timeout": "1m", "conditions": {"anyOf": [never], "allOf": [condition]}})),
        phase("stop", "ScaleWorkload", json!({"replicas": "0"})),
        phase("drop", "KubeOps", json!({"operation": "delete", "objectReference": made})),
    ];
    server.apply(&blueprint(json!({"phases": phases}))).await.ok();
    let output = server.complete("b a --name=tidy --cluster=prod --object=deploy/shop/web").await;
    assert_eq!(json!([output["apiVersion"], output["group"], output["resource"]]), json!(["v1", "", "configmaps"]));
    assert_eq!(stage.plane.kubectl("-n shop get configmaps,pods -o name", "").await, "configmap/first\n");
    let mut changes = String::new();
    until("the changes are recorded", async || {
        changes = server.run(&["changes", "--actor=annals run tidy"]).await.ok();
        ["shop/first", "more", "replicas 2 -> 0"].iter().all(|words| changes.contains(words))
    })
    .await;
    assert_contains(&changes, "annals run tidy");
    assert_contains(&server.fail("b a --from=tidy").await, r#"configmaps "first" already exists"#);

    let named = json!({"out": {"keyValue": {"k": "{{ index . (index .Options \"kind\") | toJson }}"}}});
    server.apply(&blueprint(json!({"phases": [], "outputArtifacts": named}))).await.ok();
    for (words, expected) in [
        ("pvc/files -o kind=PVC", r#""Name":"files","Namespace":"shop""#),
        ("namespace/shop -o kind=Namespace", r#""Name":"shop","Namespace":"shop""#),
        ("configmaps/shop/first -o kind=Object", r#""annals/run":"tidy""#),
    ] {
        let status = server.act(&format!("b a --cluster=prod --object={words}")).await;
        assert_contains(status["actions"][0]["artifacts"]["out"]["keyValue"]["k"].as_str().unwrap(), expected);
    }
    for (words, cause) in [
        ("--object=statefulset/none", "StatefulSet shop/none does not exist on prod"),
        ("--object=namespace/default", "the namespace default is out of bounds"),
        ("--object=node/n", "a Node has no namespace: on prod, runs act only in shop"),
        ("--object=widget/w", "the cluster has no such kind"),
        ("--object=service/s", "cannot get resource \"services\""),
        ("--object=configmap/shop/../x", "is no name of a ConfigMap"),
        ("--secret=s=kube-system/s", "the namespace kube-system is out of bounds"),
    ] {
        assert_contains(&server.fail(&format!("b a --cluster=prod {words}")).await, cause);
    }

    stage
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "raw"}, "data": {"key": "//4BgA=="}}))
        .await;
    server
        .apply(&blueprint(json!({"phases": [task(json!({"command": ["{{ .Secrets.s.Data.key | b64enc }}"]}))]})))
        .await
        .ok();
    assert_contains(&server.fail("b a --cluster=prod --secret=s=raw").await, "a value that is not text");

    let scale = phase("one", "ScaleWorkload", json!({"replicas": 1, "waitForReady": false}));
    server.apply(&blueprint(json!({"phases": [scale]}))).await.ok();
    let spec = json!({"schedule": "* * * * * *", "actions": [{"blueprint": "b", "name": "a", "object": {"kind": "Deployment", "name": "web"}}]});
    let metadata = json!({"name": "often", "annotations": {"annals/cluster": "prod"}});
    server
        .apply(&json!({"apiVersion": "annals/v1", "kind": "Schedule", "metadata": metadata, "spec": spec}).to_string())
        .await
        .ok();
    until("the Schedule acts on the cluster", async || stage.replicas("deployments", "web").await == 1).await;
    stage.plane.stop().await;
}
