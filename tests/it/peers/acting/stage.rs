//! A real control plane, and servers that may act in its namespace `shop` with the rights that the chart gives.

use reqwest::Method;
use serde_json::{Value, json};

use super::super::chart::helm;
use super::super::control_plane::ControlPlane;
use crate::support::*;

pub struct Stage {
    pub plane: ControlPlane,
    pub shelved: Shelved,
    flags: Vec<String>,
}

/// Calls a function of a Blueprint.
pub fn phase(name: &str, func: &str, args: Value) -> Value {
    json!({"name": name, "func": func, "args": args})
}

/// An ActionSet on the cluster `prod`. `more` are further fields of its one action, which is by default `a` of `b`.
pub fn action_set(name: &str, more: Value) -> String {
    let mut action = json!({"name": "a", "blueprint": "b"});
    action.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let metadata =
        json!({"name": name, "annotations": {"annals/cluster": "prod"}, "labels": {"kanister.io/JobID": "7"}});
    json!({"apiVersion": "cr.kanister.io/v1alpha1", "kind": "ActionSet", "metadata": metadata, "spec": {"actions": [action]}})
        .to_string()
}

/// A StatefulSet or a Deployment with this container, which mounts the claim `data` of a StatefulSet at `/data`.
pub fn workload(kind: &str, name: &str, replicas: u32, mut container: Value) -> Value {
    let labels = json!({"app": name, "app.kubernetes.io/instance": name});
    container["name"] = name.into();
    container["image"] = "localhost/busybox:1".into();
    let mut spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}});
    if kind == "StatefulSet" {
        container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim_spec()}]);
    }
    spec["template"] = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": spec})
}

pub fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

impl Stage {
    /// `rules` are further rights in the namespace, and `flags` are for the API server.
    pub async fn start(rules: Value, flags: &[&str]) -> (Self, Server) {
        let (plane, (mut first, shelved)) = tokio::join!(ControlPlane::start_with(true, flags), Shelved::start(&[]));
        first.stop().await;
        plane.kubectl("create namespace shop", "").await;
        let values = json!({"actions": {"namespaces": ["shop"], "extraRules": rules}}).to_string();
        let rights = helm(&plane, "template annals CHART --values - --show-only templates/actions.yaml", &values).await;
        plane.kubectl("apply -f -", &rights.ok()).await;
        let login = plane.kubeconfig_of("default", "annals-actions").await;
        // No controller here publishes the authority that a token's volume needs.
        until("the namespace has its account", async || {
            let patch = json!({"automountServiceAccountToken": false});
            plane.request(Method::PATCH, "/api/v1/namespaces/shop/serviceaccounts/default", Some(patch)).await.status
                == 200
        })
        .await;
        let flags = [
            format!("--act-on=prod={login}"),
            // The login has no rights in the second.
            "--act-in=shop,closed".to_owned(),
            format!("--kubernetes=prod={}", plane.kubeconfig()),
        ];
        let stage = Self { plane, shelved, flags: flags.into() };
        let server = stage.server().await;
        server.until_source("prod", "State", |state| state == "following").await;
        (stage, server)
    }

    pub async fn server(&self) -> Server {
        self.shelved.server(&Vec::from_iter(self.flags.iter().map(String::as_str))).await
    }

    /// Kills the leader, and starts the next.
    pub async fn replace(&self, leader: &mut Server) {
        leader.kill().await;
        *leader = self.server().await;
    }

    pub async fn apply(&self, object: &Value) {
        self.plane.kubectl("-n shop apply -f -", &object.to_string()).await;
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.plane.request(Method::PATCH, path, Some(patch)).await.ok();
    }

    pub async fn pods(&self, selector: &str) -> Vec<Value> {
        let path = format!("/api/v1/namespaces/shop/pods?labelSelector={}", selector.replace('=', "%3D"));
        serde_json::from_value(self.plane.request(Method::GET, &path, None).await.ok()["items"].take()).unwrap()
    }

    pub async fn replicas(&self, plural: &str, name: &str) -> u64 {
        let path = format!("/apis/apps/v1/namespaces/shop/{plural}/{name}");
        self.plane.request(Method::GET, &path, None).await.ok()["spec"]["replicas"].as_u64().unwrap()
    }

    /// Waits until the run has one Pod.
    pub async fn pod_of(&self, server: &Server, run: &str) -> Value {
        let mut pods = Vec::new();
        until(&format!("{run} has a Pod"), async || {
            let status = server.until_run(run, |_| true).await;
            assert!(status["error"].is_null(), "{status}");
            pods = self.pods(&format!("annals/run={run}")).await;
            !pods.is_empty()
        })
        .await;
        assert_eq!(pods.len(), 1);
        pods.remove(0)
    }

    /// Plays a kubelet. The Pod may be gone by now.
    pub async fn report(&self, pod: &Value, status: Value) {
        let path = format!("/api/v1/namespaces/shop/pods/{}/status", pod["metadata"]["name"].as_str().unwrap());
        self.plane.request(Method::PATCH, &path, Some(json!({"status": status}))).await;
    }

    /// Plays a kubelet: reports the workloads' Pods as ready, for as long as the work lasts.
    pub async fn with_ready_pods<T>(&self, work: impl Future<Output = T>) -> T {
        let play = async {
            loop {
                for pod in self.pods("app").await.iter().filter(|pod| pod["status"]["phase"] == "Pending") {
                    let container =
                        json!({"name": pod["spec"]["containers"][0]["name"], "ready": true, "state": {"running": {}}});
                    let conditions =
                        json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
                    self.report(
                        pod,
                        json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]}),
                    )
                    .await;
                }
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            done = work => done,
            () = play => unreachable!(),
        }
    }

    pub async fn until_ready(&self, app: &str, count: usize) {
        until(&format!("{app} is ready"), async || {
            let pods = self.pods(&format!("app={app}")).await;
            pods.iter().filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true).count() == count
        })
        .await;
    }

    /// Applies a workload, and plays the start of its Pods.
    pub async fn deploy(&self, kind: &str, name: &str, replicas: u32) {
        self.apply(&workload(kind, name, replicas, json!({}))).await;
        self.with_ready_pods(self.until_ready(name, replicas as usize)).await;
    }
}
