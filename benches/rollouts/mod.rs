//! A generated Kubernetes cluster whose Deployments are rolled out in turn, with the audit log of all its writes.
//! Before every seventh rollout somebody edits the Deployment's ConfigMap, and its Pods then crash for a while.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

const APPS: usize = 500;
const NAMESPACES: usize = 20;
const NODES: usize = 50;
const REPLICAS: usize = 3;
const CONTROLLER: &str = "system:kube-controller-manager";

pub struct Rollouts {
    now: DateTime<Utc>,
    /// The time from one event to the next.
    pace: TimeDelta,
    version: u64,
    rollouts: usize,
    frames: Vec<String>,
    audit: Vec<Value>,
}

impl Rollouts {
    pub fn new(start: DateTime<Utc>) -> Self {
        Self { now: start, pace: TimeDelta::zero(), version: 0, rollouts: APPS, frames: Vec::new(), audit: Vec::new() }
    }

    /// The frames of what exists at the start.
    pub fn listing(&mut self) -> String {
        for app in 0..APPS {
            let service =
                object("v1", "Service", app, "", json!({"spec": {"selector": {"app": format!("app-{app}")}}}));
            for object in [config(app, 30), service, deployment(app, 0), replica_set(app, 0, REPLICAS)] {
                self.write("Added", object, None);
            }
            (0..REPLICAS).for_each(|number| self.write("Added", pod(app, 0, number, running()), None));
        }
        for kind in ["ConfigMap", "Service", "Deployment", "ReplicaSet", "Pod"] {
            self.frames.push(
                json!({"Time": self.now, "Events": [{"Topic": "Recording", "Type": "RecordingComplete", "Key": kind}]})
                    .to_string(),
            );
        }
        std::mem::take(&mut self.frames).join("\n")
    }

    /// About so many events over this time: the frames of the objects, and the list of the audit events.
    pub fn advance(&mut self, events: usize, time: TimeDelta) -> (String, String) {
        self.pace = time / events as i32;
        while self.frames.len() + self.audit.len() < events {
            self.roll_out(self.rollouts % APPS, self.rollouts / APPS);
            self.rollouts += 1;
        }
        let audit =
            json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "items": std::mem::take(&mut self.audit)});
        (std::mem::take(&mut self.frames).join("\n"), audit.to_string())
    }

    fn roll_out(&mut self, app: usize, release: usize) {
        let breaks = (app + release).is_multiple_of(7);
        if breaks {
            self.write("Modified", config(app, release), Some("oncall"));
        }
        self.write("Modified", deployment(app, release), Some("deploy-bot"));
        self.write("Added", replica_set(app, release, REPLICAS), Some(CONTROLLER));
        for number in 0..REPLICAS {
            self.write("Added", pod(app, release, number, json!({"phase": "Pending"})), Some(CONTROLLER));
            let waiting = json!({"name": "app", "state": {"waiting": {"reason": "ContainerCreating"}}});
            self.write(
                "Modified",
                pod(app, release, number, json!({"phase": "Pending", "containerStatuses": [waiting]})),
                None,
            );
            for restarts in 1..if breaks { 4 } else { 0 } {
                let container = json!({
                    "name": "app", "restartCount": restarts, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                    "lastState": {"terminated": {"reason": "Error", "exitCode": 1, "message": "deadline exceeded"}},
                });
                self.write(
                    "Modified",
                    pod(app, release, number, json!({"phase": "Running", "containerStatuses": [container]})),
                    None,
                );
            }
            self.write("Modified", pod(app, release, number, running()), None);
            self.write("Modified", replica_set(app, release - 1, REPLICAS - number - 1), Some(CONTROLLER));
            self.write("Deleted", pod(app, release - 1, number, running()), Some(CONTROLLER));
            let mut status = deployment(app, release);
            status["status"]["updatedReplicas"] = json!(number + 1);
            self.write("Modified", status, None);
        }
    }

    /// With a user, there is an audit event too.
    fn write(&mut self, change: &str, mut object: Value, user: Option<&str>) {
        self.version += 1;
        self.now += self.pace * (1 + i32::from(user.is_some()));
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = json!(self.version.to_string());
        if change == "Added" {
            metadata["creationTimestamp"] = json!(self.now.to_rfc3339_opts(SecondsFormat::Secs, true));
        }
        let (kind, metadata) = (object["kind"].as_str().unwrap(), &object["metadata"]);
        if let Some(user) = user {
            let verb = if change == "Added" {
                "create"
            } else if change == "Deleted" {
                "delete"
            } else {
                "patch"
            };
            let resource = format!("{}s", kind.to_lowercase());
            self.audit.push(json!({
                "level": "RequestResponse", "auditID": self.version.to_string(), "stage": "ResponseComplete", "verb": verb,
                "user": {"username": user}, "responseStatus": {"code": 200}, "responseObject": object,
                "objectRef": {"resource": resource, "namespace": metadata["namespace"], "name": metadata["name"]},
                "requestReceivedTimestamp": self.now - TimeDelta::milliseconds(5), "stageTimestamp": self.now,
            }));
        }
        let event = json!({"Topic": kind, "Type": change, "Key": metadata["name"], "Namespace": metadata["namespace"], "Payload": object});
        self.frames.push(json!({"Time": self.now, "Events": [event]}).to_string());
    }
}

fn object(api_version: &str, kind: &str, app: usize, ending: &str, mut rest: Value) -> Value {
    let name = format!("app-{app}{ending}");
    let metadata =
        json!({"uid": format!("{kind}-{name}"), "name": name, "namespace": format!("team-{}", app % NAMESPACES)});
    json_patch::merge(&mut rest, &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
    rest
}

fn config(app: usize, timeout: usize) -> Value {
    let lines = Vec::from_iter((0..40).map(|line| format!("setting_{line} = true"))).join("\n");
    object("v1", "ConfigMap", app, "-config", json!({"data": {"app.toml": format!("{lines}\ntimeout = {timeout}\n")}}))
}

fn template(app: usize, release: usize) -> Value {
    let container = json!({
        "name": "app", "image": format!("registry.example.com/app-{app}:{release}"), "ports": [{"containerPort": 8080}],
        "resources": {"limits": {"memory": "256Mi"}, "requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/health", "port": 8080}, "periodSeconds": 10},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}], "imagePullPolicy": "IfNotPresent",
    });
    let volumes = json!([{"name": "config", "configMap": {"name": format!("app-{app}-config")}}]);
    json!({"metadata": {"labels": {"app": format!("app-{app}")}}, "spec": {"containers": [container], "volumes": volumes}})
}

fn deployment(app: usize, release: usize) -> Value {
    let status = json!({"replicas": REPLICAS, "readyReplicas": REPLICAS});
    object(
        "apps/v1",
        "Deployment",
        app,
        "",
        json!({"spec": {"replicas": REPLICAS, "template": template(app, release)}, "status": status}),
    )
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]})
}

fn replica_set(app: usize, release: usize, replicas: usize) -> Value {
    let spec = json!({"replicas": replicas, "template": template(app, release)});
    let rest = json!({"metadata": owned_by("Deployment", &format!("app-{app}")), "spec": spec, "status": {"readyReplicas": replicas}});
    object("apps/v1", "ReplicaSet", app, &format!("-r{release}"), rest)
}

fn pod(app: usize, release: usize, number: usize, status: Value) -> Value {
    let mut rest = template(app, release);
    let spec = json!({"nodeName": format!("node-{}", (app + number) % NODES)});
    let metadata = owned_by("ReplicaSet", &format!("app-{app}-r{release}"));
    json_patch::merge(&mut rest, &json!({"metadata": metadata, "spec": spec, "status": status}));
    object("v1", "Pod", app, &format!("-r{release}-{number}"), rest)
}

fn running() -> Value {
    let container = json!({"name": "app", "ready": true, "state": {"running": {}}});
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]})
}
