//! Writes a recording of Kubernetes with chosen times, for the cases that a real cluster will not produce on demand.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::support::*;

pub struct Play {
    now: DateTime<Utc>,
    version: u64,
    pub frames: Vec<String>,
    pub audit: Vec<String>,
}

/// An object in the namespace `shop`, or without one if it is a Node or a Namespace. `rest` is merged into it.
pub fn object(kind: &str, name: &str, rest: Value) -> Value {
    let api_version = match kind {
        "Deployment" | "ReplicaSet" => "apps/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "Job" => "batch/v1",
        _ => "v1",
    };
    let namespace = if ["Node", "Namespace"].contains(&kind) { "" } else { "shop" };
    let metadata = json!({"name": name, "namespace": namespace, "uid": format!("{kind}-{name}"), "creationTimestamp": "2026-01-01T00:00:00Z"});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &rest);
    object
}

pub fn config(name: &str, text: &str) -> Value {
    object("ConfigMap", name, json!({"data": {"app.toml": text}}))
}

/// A Pod of the Deployment `cart`, whose ReplicaSet is `cart-1`.
pub fn pod(name: &str, status: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "cart-1", "controller": true});
    let metadata = json!({"labels": {"pod-template-hash": "1"}, "ownerReferences": [owner]});
    object("Pod", name, json!({"metadata": metadata, "spec": {"nodeName": "worker"}, "status": status}))
}

impl Play {
    /// A recording that has listed these objects at 09:00 on 2026-03-01. The clock then stands at 09:01.
    pub fn listing(objects: &[Value]) -> Self {
        let mut play =
            Self { now: "2026-03-01T09:00:00Z".parse().unwrap(), version: 100, frames: Vec::new(), audit: Vec::new() };
        let kinds = ["ConfigMap", "Deployment", "Job", "Namespace", "Node", "Pod", "ReplicaSet", "Service"];
        kinds.iter().for_each(|kind| play.notice("RecordingStarted", kind));
        objects.iter().for_each(|object| _ = play.write("Added", object.clone()));
        kinds.iter().for_each(|kind| play.notice("RecordingComplete", kind));
        play.wait(60);
        play
    }

    pub fn wait(&mut self, seconds: i64) -> &mut Self {
        self.now += TimeDelta::seconds(seconds);
        self
    }

    /// The present second, as Kubernetes writes it.
    pub fn second(&self) -> String {
        self.now.to_rfc3339_opts(SecondsFormat::Secs, true)
    }

    pub fn notice(&mut self, what: &str, kind: &str) {
        self.push(json!({"Topic": "Recording", "Type": what, "Key": kind}));
    }

    pub fn gap(&mut self, kind: &str) {
        let gap = json!({"FromIndex": 1, "Since": self.now - TimeDelta::minutes(1), "Reason": "expired"});
        self.push(
            json!({"Topic": "Source", "Type": "PossibleGap", "Key": "prod", "FilterKeys": [kind], "Payload": gap}),
        );
    }

    fn push(&mut self, event: Value) {
        self.frames.push(json!({"Time": self.now, "Events": [event]}).to_string());
    }

    /// Gives the object its next version, without recording it.
    pub fn version(&mut self, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        object
    }

    /// Records the object, under its next version unless it has one.
    pub fn write(&mut self, change: &str, object: Value) -> Value {
        let object = if object["metadata"]["resourceVersion"].is_null() { self.version(object) } else { object };
        let metadata = &object["metadata"];
        self.push(json!({"Topic": object["kind"], "Type": change, "Key": metadata["name"], "Namespace": metadata["namespace"], "Payload": object}));
        object
    }

    /// A request that has just been answered with this object. `more` is merged into the audit event.
    pub fn request(&mut self, user: &str, verb: &str, object: &Value, more: Value) {
        let (resource, metadata) =
            (format!("{}s", object["kind"].as_str().unwrap().to_lowercase()), &object["metadata"]);
        let mut event = json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": "RequestResponse", "stage": "ResponseComplete",
            "auditID": self.audit.len().to_string(), "verb": verb, "user": {"username": user}, "responseStatus": {"code": 200},
            "objectRef": {"resource": resource, "namespace": metadata["namespace"], "name": metadata["name"]}, "responseObject": object,
            "requestReceivedTimestamp": self.now - TimeDelta::milliseconds(9), "stageTimestamp": self.now - TimeDelta::milliseconds(2),
        });
        json_patch::merge(&mut event, &more);
        self.audit.push(event.to_string());
    }

    /// A change, and the request behind it.
    pub fn patch(&mut self, user: &str, object: Value) -> Value {
        let object = self.write("Modified", object);
        self.request(user, "patch", &object, json!({}));
        object
    }

    pub async fn send_frames(&self, server: &Server) {
        server.post("/v1/events?source=prod", self.frames.join("\n")).await.ok();
    }

    pub async fn send_audit(&self, server: &Server) {
        run(&mut server.command(&["import", "--source=prod", "-"]), self.audit.join("\n").as_bytes()).await.ok();
    }

    /// A new server that has it all.
    pub async fn serve(&self) -> (Server, TestDatabase) {
        let (server, database) = Server::fresh().await;
        self.send_frames(&server).await;
        if !self.audit.is_empty() {
            self.send_audit(&server).await;
        }
        (server, database)
    }
}

/// These fields of each line that a command prints as JSON. Its arguments are between spaces.
pub async fn rows(server: &Server, command: &str, fields: &[&str]) -> Vec<String> {
    let arguments = Vec::from_iter(command.split(' ').chain(["--json"]));
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |row: &Value| Vec::from_iter(fields.iter().map(|field| cell(&row[field]))).join(" | ");
    json_lines(&server.run(&arguments).await.ok()).iter().map(line).collect()
}
