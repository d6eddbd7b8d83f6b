//! The control plane has no nodes, so this plays their kubelets: it starts the Pods that the real scheduler has bound,
//! ends those that are deleted, and reports the failures that a script asks for.

use reqwest::Method;
use serde_json::{Value, json};

use super::super::control_plane::ControlPlane;
use crate::support::*;

/// Sends requests under a user agent of its own.
pub struct Program {
    url: String,
    token: String,
    http: reqwest::Client,
}

pub struct Kubelet(pub Program);

impl Program {
    /// Without a token, it is the administrator, as the controllers of this control plane are.
    pub fn new(plane: &ControlPlane, user_agent: &str, token: Option<String>) -> Self {
        let read = |name| std::fs::read_to_string(plane.folder.path().join(name)).unwrap();
        let authority = reqwest::Certificate::from_pem(read("ca.crt").as_bytes()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).user_agent(user_agent);
        let token = token.unwrap_or_else(|| read("token")).trim().to_owned();
        Self { url: plane.url(), token, http: http.build().unwrap() }
    }

    pub async fn try_send(&self, method: Method, path: &str, body: &Value) -> Answer {
        let content_type = match method {
            Method::PATCH if path.contains("/deployments/") => "application/strategic-merge-patch+json",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Answer::of(request.header("content-type", content_type).body(body)).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Value) -> Value {
        let answer = self.try_send(method, path, &body).await;
        assert!(answer.status < 300, "{path}: {}", answer.text());
        serde_json::from_str(answer.text()).unwrap()
    }
}

fn path(pod: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

impl Kubelet {
    pub async fn add_node(&self, name: &str, labels: Value) {
        self.0.send(Method::POST, "/api/v1/nodes", json!({"metadata": {"name": name, "labels": labels}})).await;
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
        self.0.send(Method::PATCH, &format!("/api/v1/nodes/{name}/status"), json!({"status": status})).await;
        self.0.send(Method::PATCH, &format!("/api/v1/nodes/{name}"), json!({"spec": {"taints": null}})).await;
    }

    async fn pods(&self, selector: &str) -> Vec<Value> {
        let mut list = self.0.send(Method::GET, &format!("/api/v1/pods?labelSelector={selector}"), Value::Null).await;
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// A container fails by its own image or limit. Any other starts.
    pub async fn run(&self) {
        loop {
            for pod in self.pods("").await.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
                let container = &pod["spec"]["containers"][0];
                let image = container["image"].as_str().unwrap();
                if pod["metadata"]["deletionTimestamp"].is_string() {
                    self.0.try_send(Method::DELETE, &path(pod), &json!({"gracePeriodSeconds": 0})).await;
                } else if pod["status"]["containerStatuses"].is_array() {
                    continue;
                } else if image.ends_with("typo") {
                    let message = format!("Back-off pulling image \"{image}\"");
                    self.report(pod, json!({"state": {"waiting": {"reason": "ImagePullBackOff", "message": message}}}))
                        .await;
                } else if container["resources"]["limits"]["memory"] == "16Mi" {
                    self.report(pod, crashed("OOMKilled", 137, "")).await;
                } else {
                    self.report(pod, json!({"ready": true, "state": {"running": {}}})).await;
                }
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    /// The Pod may be gone by now.
    async fn report(&self, pod: &Value, mut container: Value) {
        container["name"] = json!("app");
        container["image"] = pod["spec"]["containers"][0]["image"].clone();
        let ready = if container["ready"] == true { "True" } else { "False" };
        let conditions = [("PodScheduled", "True"), ("ContainersReady", ready), ("Ready", ready)];
        let conditions = conditions.map(|(name, status)| json!({"type": name, "status": status}));
        let status = json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]});
        self.0.try_send(Method::PATCH, &format!("{}/status", path(pod)), &json!({"status": status})).await;
    }

    /// Waits until the app has a Pod that is ready, and returns that.
    pub async fn ready_pod(&self, app: &str) -> Value {
        let mut found = None;
        until(&format!("{app} runs"), async || {
            let mut pods = self.pods(&format!("app%3D{app}")).await.into_iter();
            found = pods.find(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    pub async fn crash(&self, app: &str, message: &str) {
        self.report(&self.ready_pod(app).await, crashed("Error", 1, message)).await;
    }

    pub async fn fail_probe(&self, app: &str, message: &str) {
        let pod = self.ready_pod(app).await;
        let (metadata, now) = (&pod["metadata"], now());
        let about =
            json!({"apiVersion": "v1", "kind": "Pod", "namespace": metadata["namespace"], "name": metadata["name"]});
        let event = json!({
            "metadata": {"generateName": "probe-"}, "involvedObject": about, "type": "Warning", "reason": "Unhealthy",
            "message": message, "count": 3, "firstTimestamp": now, "lastTimestamp": now,
        });
        let events = format!("/api/v1/namespaces/{}/events", metadata["namespace"].as_str().unwrap());
        self.0.send(Method::POST, &events, event).await;
        self.report(&pod, json!({"state": {"running": {}}})).await;
    }
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

fn crashed(reason: &str, code: i32, message: &str) -> Value {
    let end = json!({"reason": reason, "exitCode": code, "message": message, "finishedAt": now()});
    json!({"restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": end}})
}
