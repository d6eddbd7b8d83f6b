//! annals's words for objects in many states, against those of the real `kubectl get`. There is no kubelet and no
//! controller, so the test writes each status itself.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use regex::Regex;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use crate::support::*;

const PODS: usize = 400;
/// Of each other kind.
const OTHERS: usize = 20;
const TIME: &str = "2026-01-01T00:00:00Z";
/// The columns that annals leaves out: they depend on the present time, or repeat a template.
const LEFT_OUT: [&str; 5] = ["NAME", "AGE", "DURATION", "LAST SCHEDULE", "NODE SELECTOR"];

/// An object's kind, its manifest, and the status to write.
type Case = (&'static str, Value, Value);
/// The cells of each object, by its name and the column's heading.
type Table = BTreeMap<String, BTreeMap<String, String>>;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Each of these conditions is true, false, unknown or absent.
fn conditions(rng: &mut Rng, names: &[&str]) -> Vec<Value> {
    let statuses = names.iter().map(|name| (name, pick(rng, &["True", "True", "False", "Unknown", ""])));
    statuses
        .filter(|(_, status)| !status.is_empty())
        .map(|(name, status)| json!({"type": name, "status": status}))
        .collect()
}

fn ending(rng: &mut Rng) -> Value {
    let ends =
        [("Completed", 0, 0), ("Completed", 0, 0), ("Error", 1, 0), ("OOMKilled", 137, 0), ("", 2, 0), ("", 137, 9)];
    let (reason, code, signal) = pick(rng, &ends);
    json!({"terminated": {"reason": reason, "exitCode": code, "signal": signal, "finishedAt": TIME}})
}

fn container_status(rng: &mut Rng, container: &Value) -> Value {
    let waits = ["CrashLoopBackOff", "ImagePullBackOff", "ContainerCreating", "PodInitializing", ""];
    let state = match rng.u8(..5) {
        0 => json!({"waiting": {"reason": pick(rng, &waits)}}),
        1 | 2 => ending(rng),
        _ => json!({"running": {"startedAt": TIME}}),
    };
    let restarts = pick(rng, &[0, 0, 1, 9]);
    json!({
        "name": container["name"], "image": "i", "imageID": "", "state": state, "restartCount": restarts,
        "ready": rng.u8(..4) > 0, "started": rng.u8(..4) > 0, "lastState": if restarts > 0 { ending(rng) } else { json!({}) },
    })
}

fn pod(rng: &mut Rng) -> Case {
    let mut containers = |prefix: &str, counts: &[u8], policies: &[Option<&str>]| {
        let numbers = 0..pick(rng, counts);
        Vec::from_iter(
            numbers
                .map(|n| json!({"name": format!("{prefix}{n}"), "image": "i", "restartPolicy": pick(rng, policies)})),
        )
    };
    let inits = containers("init", &[0, 0, 1, 2, 3], &[None, Some("Always")]);
    let mains = containers("main", &[1, 1, 2, 3], &[None]);
    let mut spec = json!({"initContainers": inits, "containers": mains, "automountServiceAccountToken": false});
    let status = match rng.u8(..12) {
        0 => json!({}),
        1 => {
            spec["schedulingGates"] = json!([{"name": "example.com/later"}]);
            json!({})
        }
        2 => json!({"phase": pick(rng, &["Failed", "Running"]), "reason": pick(rng, &["Evicted", "NodeLost"])}),
        _ => json!({
            "phase": pick(rng, &["Pending", "Running", "Running", "Succeeded", "Failed"]),
            "reason": pick(rng, &["", "", "", "", "", "Evicted", "NodeLost"]),
            "conditions": conditions(rng, &["PodScheduled", "Initialized", "ContainersReady", "Ready"]),
            "initContainerStatuses": Vec::from_iter(inits.iter().map(|it| container_status(rng, it))),
            "containerStatuses": Vec::from_iter(mains.iter().map(|it| container_status(rng, it))),
        }),
    };
    ("Pod", json!({"apiVersion": "v1", "spec": spec}), status)
}

fn node(rng: &mut Rng) -> Case {
    let roles =
        [("node-role.kubernetes.io/control-plane", ""), ("node-role.kubernetes.io/a", ""), ("kubernetes.io/role", "a")];
    let labels = BTreeMap::from_iter(roles.into_iter().filter(|_| rng.u8(..3) == 0));
    let status =
        json!({"conditions": conditions(rng, &["Ready", "DiskPressure"]), "nodeInfo": {"kubeletVersion": "v1.34.3"}});
    ("Node", json!({"apiVersion": "v1", "metadata": {"labels": labels}, "spec": {"unschedulable": rng.bool()}}), status)
}

fn template(restart_policy: &str) -> Value {
    let spec = json!({"restartPolicy": restart_policy, "containers": [{"name": "c", "image": "i"}]});
    json!({"metadata": {"labels": {"app": "a"}}, "spec": spec})
}

fn workload(rng: &mut Rng, kind: &'static str) -> Case {
    let mut spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template("Always")});
    let current = rng.u8(..5);
    let ready = rng.u8(..=current);
    let [available, updated] = [ready, current].map(|most| rng.u8(..=most));
    let status = match kind {
        "DaemonSet" => json!({
            "desiredNumberScheduled": rng.u8(current..6), "currentNumberScheduled": current, "numberReady": ready,
            "updatedNumberScheduled": updated, "numberAvailable": available, "numberMisscheduled": 0,
        }),
        "ReplicaSet" => json!({"replicas": current, "readyReplicas": ready, "availableReplicas": available}),
        _ => {
            json!({"replicas": current, "readyReplicas": ready, "availableReplicas": available, "updatedReplicas": updated})
        }
    };
    if kind != "DaemonSet" {
        spec["replicas"] = json!(pick(rng, &[None, Some(0), Some(3), Some(current)]));
    }
    (kind, json!({"apiVersion": "apps/v1", "spec": spec}), status)
}

/// The API server takes only the conditions that a controller could have written.
fn job(rng: &mut Rng, number: usize) -> Case {
    let stages: [&[&str]; _] = [
        &[],
        &["Suspended"],
        &["FailureTarget"],
        &["FailureTarget", "Failed"],
        &["SuccessCriteriaMet"],
        &["SuccessCriteriaMet", "Complete"],
    ];
    let stage = stages[number % stages.len()];
    let spec = json!({
        "template": template("Never"), "suspend": stage == ["Suspended"],
        "completions": pick(rng, &[None, Some(5)]), "parallelism": pick(rng, &[None, Some(1), Some(3)]),
    });
    let status = json!({
        "conditions": Vec::from_iter(stage.iter().map(|name| json!({"type": name, "status": "True"}))),
        "succeeded": rng.u8(..3), "startTime": TIME, "completionTime": stage.contains(&"Complete").then_some(TIME),
    });
    ("Job", json!({"apiVersion": "batch/v1", "spec": spec}), status)
}

fn cron_job(rng: &mut Rng) -> Case {
    let spec = json!({
        "schedule": pick(rng, &["*/5 * * * *", "@daily"]), "timeZone": pick(rng, &[None, Some("Etc/UTC")]),
        "suspend": pick(rng, &[None, Some(true), Some(false)]), "jobTemplate": {"spec": {"template": template("Never")}},
    });
    let active = Vec::from_iter((0..rng.u8(..3)).map(|number| json!({"name": format!("j{number}")})));
    ("CronJob", json!({"apiVersion": "batch/v1", "spec": spec}), json!({"active": active}))
}

fn cases(rng: &mut Rng) -> Vec<Case> {
    let mut cases = Vec::from_iter((0..PODS).map(|_| pod(rng)));
    for number in 0..OTHERS {
        cases.extend([
            node(rng),
            job(rng, number),
            cron_job(rng),
            ("Namespace", json!({"apiVersion": "v1"}), json!({})),
        ]);
        cases.extend(["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"].map(|kind| workload(rng, kind)));
    }
    cases
}

/// Creates the object and writes its status. With `is_deleted`, a finalizer holds it in its deletion.
async fn create(plane: &Api, name: &str, (kind, mut object, status): Case, is_deleted: bool) {
    let group = object["apiVersion"].as_str().unwrap();
    let group = if group == "v1" { "api/v1".to_owned() } else { format!("apis/{group}") };
    let namespace = if matches!(kind, "Node" | "Namespace") { "" } else { "/namespaces/default" };
    let path = format!("{}/{group}{namespace}/{}s", plane.url, kind.to_lowercase());
    json_patch::merge(
        &mut object,
        &json!({"kind": kind, "metadata": {"name": name, "finalizers": ["example.com/hold"]}}),
    );
    let patch =
        plane.http.patch(format!("{path}/{name}/status")).header("Content-Type", "application/merge-patch+json");
    let requests = [
        plane.http.post(&path).header("Content-Type", "application/json").body(object.to_string()),
        patch.body(json!({"status": status}).to_string()),
    ];
    for request in requests.into_iter().chain(is_deleted.then(|| plane.http.delete(format!("{path}/{name}")))) {
        let answer = Answer::of(request.bearer_auth(&plane.token)).await;
        assert!(answer.status < 300, "{object} {status}: {}", answer.text());
    }
}

/// The API server, for requests that are too many to start kubectl for each.
struct Api {
    url: String,
    token: String,
    http: reqwest::Client,
}

impl Api {
    async fn of(plane: &ControlPlane) -> Self {
        let read = |name| std::fs::read_to_string(plane.folder.path().join(name)).unwrap();
        let authority = reqwest::Certificate::from_pem(read("ca.crt").as_bytes()).unwrap();
        Self {
            url: plane.kubectl("config view -o jsonpath={.clusters[0].cluster.server}", "").await,
            token: read("token").trim().to_owned(),
            http: reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap(),
        }
    }
}

/// Reads a table whose cells start where their headings do.
fn table(text: &str, key: &str) -> Table {
    let (head, rows) = text.split_once('\n').unwrap();
    let headings =
        Vec::from_iter(Regex::new(r"\S+( \S+)*").unwrap().find_iter(head).map(|it| (it.start(), it.as_str())));
    let cells = |row: &str| {
        let ends = headings.iter().skip(1).map(|(start, _)| *start).chain([usize::MAX]);
        let cells = headings.iter().zip(ends).map(|((start, heading), end)| {
            ((*heading).to_owned(), row[row.len().min(*start)..row.len().min(end)].trim().to_owned())
        });
        BTreeMap::from_iter(cells)
    };
    rows.lines().map(cells).map(|row| (row[key].clone(), row)).collect()
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn annals_has_the_words_of_kubectl_get() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut plane, database) = tokio::join!(ControlPlane::start(false), TestDatabase::new());
    let flag = format!("--kubernetes=k8s={}", plane.kubeconfig());
    let kinds = "Pod,Node,Namespace,Deployment,StatefulSet,DaemonSet,ReplicaSet,Job,CronJob";
    let server = Server::on(&database.url, &[&flag, "--kubernetes-kind", kinds]).await;
    plane.kubectl("create serviceaccount default", "").await;
    let api = Api::of(&plane).await;
    let mut rng = Rng::with_seed(seed);
    for (number, case) in cases(&mut rng).into_iter().enumerate() {
        create(&api, &format!("o{number}"), case, rng.u8(..6) == 0).await;
    }

    let mut words = BTreeSet::new();
    for kind in kinds.split(',') {
        let versions = |objects: Vec<&Value>| {
            BTreeSet::from_iter(objects.iter().map(|it| it["metadata"]["resourceVersion"].to_string()))
        };
        let wanted = versions(plane.get(kind).await["items"].as_array().unwrap().iter().collect());
        until(&format!("each {kind} is recorded"), async || {
            let state = server.get(&format!("/v1/state?topic={kind}")).await.ok();
            versions(state["Objects"].as_array().unwrap().iter().map(|it| &it["Object"]).collect()) == wanted
        })
        .await;
        database.until_projected().await;

        let theirs = table(&plane.kubectl(&format!("get {kind}"), "").await, "NAME");
        let listed = table(&server.run(&["get", kind]).await.ok(), "KEY");
        let sql =
            format!("SELECT jsonb_object_agg(name, kubectl) FROM annals.kubernetes_objects WHERE kind = '{kind}'");
        let stored: Table = serde_json::from_str(&database.query(&sql).await).unwrap();
        assert!(theirs.len() >= OTHERS && theirs.keys().eq(listed.keys()), "{kind}");
        for (name, mut expected) in theirs {
            expected.retain(|heading, _| !LEFT_OUT.contains(&heading.as_str()));
            // Such as "9 (3d ago)".
            expected
                .entry("RESTARTS".to_owned())
                .and_modify(|cell| cell.truncate(cell.find(' ').unwrap_or(cell.len())));
            let in_view =
                BTreeMap::from_iter(stored[&name].iter().map(|(heading, cell)| (heading.to_uppercase(), cell.clone())));
            if in_view != expected || expected.iter().any(|(heading, cell)| listed[&name][heading] != *cell) {
                let object = plane.get(&format!("{kind} {name}")).await;
                panic!(
                    "SEED={seed}: kubectl has {expected:?}, the view {in_view:?}, get {:?}: {object}",
                    listed[&name]
                );
            }
            words.extend(expected.get("STATUS").map(|word| format!("{kind} {word}")));
        }
    }
    println!("{} statuses agree: {words:?}", words.len());
    let sought = "Pod Pending,Pod Running,Pod Completed,Pod Evicted,Pod Terminating,Pod Unknown,Pod SchedulingGated,\
        Pod OOMKilled,Pod Signal:9,Pod ExitCode:2,Pod CrashLoopBackOff,Pod Init:CrashLoopBackOff,Pod Init:Signal:9,\
        Pod Init:0/2,Node NotReady,Job Failed,Job Complete,Namespace Active,Namespace Terminating";
    let missing = Vec::from_iter(sought.split(',').filter(|word| !words.contains(*word)));
    assert!(missing.is_empty() || seed != 1, "the cases do not reach {missing:?}");
    plane.stop().await;
}
