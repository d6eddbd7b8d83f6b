//! A real Kubernetes control plane, started by `tests/peers/kube-dev`, which keeps it on loopback.

use std::process::Stdio;

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::*;

pub struct ControlPlane {
    pub folder: TempDir,
    port: u16,
    with_controllers: bool,
    /// For the API server.
    flags: Vec<String>,
    child: Option<Child>,
}

/// Where an API server sends its audit events.
#[derive(Default)]
pub struct AuditWebhook<'a> {
    /// That of an annals server. If it is away, the API server tries again for about ten seconds.
    pub url: &'a str,
    pub source: &'a str,
    /// These two are for HTTPS only.
    pub token: &'a str,
    pub ca_file: &'a str,
}

fn command(program: &str) -> Command {
    let programs = std::env::var("ANNALS_TEST_KUBERNETES").expect("run this with make test-peers");
    let mut command = Command::new(program);
    command.env_clear().env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// kubectl, with its cache in `home`. The arguments are between spaces.
pub fn kubectl(home: &std::path::Path, kubeconfig: &str, arguments: &str) -> Command {
    // Without a file, kubectl would turn to localhost:8080.
    assert!(std::env::split_paths(kubeconfig).all(|path| path.is_file()), "there is no kubeconfig {kubeconfig}");
    let mut kubectl = command("kubectl");
    kubectl.env("HOME", home).env("KUBECONFIG", kubeconfig).args(arguments.split(' ')).kill_on_drop(true);
    kubectl
}

impl ControlPlane {
    pub async fn start(with_controllers: bool) -> Self {
        Self::start_with(with_controllers, &[]).await
    }

    pub async fn start_with(with_controllers: bool, flags: &[&str]) -> Self {
        Self::start_in(open_temp_dir(), with_controllers, flags).await
    }

    /// With the audit policy and the webhook of `deploy/`. Events are sent within a tenth of a second.
    pub async fn start_audited(with_controllers: bool, webhook: AuditWebhook<'_>, flags: &[&str]) -> Self {
        let AuditWebhook { url, source, token, ca_file } = webhook;
        let folder = open_temp_dir();
        let shipped = include_str!("../../../deploy/audit-webhook.yaml");
        let example = "https://annals.example.com:4650/v1/sources/prod/audit";
        assert_contains(shipped, example);
        let config = shipped.replace(example, &format!("{url}/v1/sources/{source}/audit"));
        let config = config.replace("/etc/kubernetes/annals/ca.pem", ca_file).replace("SECRET_ID", token);
        let audit = [
            concat!("--audit-policy-file=", env!("CARGO_MANIFEST_DIR"), "/deploy/audit-policy.yaml"),
            &format!("--audit-webhook-config-file={}", write_file(&folder, "audit-webhook.yaml", &config)),
            "--audit-webhook-batch-max-wait=100ms",
            "--audit-webhook-initial-backoff=1s",
            "--audit-webhook-truncate-enabled",
            "--audit-webhook-truncate-max-event-size=4194304",
        ];
        Self::start_in(folder, with_controllers, &[&audit[..], flags].concat()).await
    }

    async fn start_in(folder: TempDir, with_controllers: bool, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| (*flag).to_owned()).collect();
        let mut plane = Self { folder, port: free_ports(), with_controllers, flags, child: None };
        plane.start_again().await;
        plane
    }

    pub async fn start_again(&mut self) {
        let mut launcher = command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/kube-dev"));
        launcher.arg(self.folder.path()).arg(self.port.to_string()).args(&self.flags).stderr(Stdio::inherit());
        let child = self.child.insert(launcher.env("CONTROLLERS", self.with_controllers.to_string()).spawn().unwrap());
        until("Kubernetes is ready", async || {
            assert!(child.try_wait().unwrap().is_none(), "kube-dev has ended");
            self.folder.path().join("ready").exists()
        })
        .await;
    }

    pub async fn stop(&mut self) {
        self.terminate();
        in_time("Kubernetes ends", self.child.take().unwrap().wait()).await.unwrap();
    }

    /// The launcher ends what it has started, which it could not if it were killed.
    fn terminate(&self) {
        if let Some(id) = self.child.as_ref().and_then(Child::id) {
            kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::TERM).unwrap();
        }
    }

    pub fn kubeconfig(&self) -> String {
        self.folder.path().join("kubeconfig").to_str().unwrap().to_owned()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// A request of the administrator's, which costs far less than a run of kubectl.
    pub async fn request(&self, method: Method, path: &str, body: Option<Value>) -> Answer {
        let read = |name| std::fs::read_to_string(self.folder.path().join(name)).unwrap();
        // It installs the TLS provider.
        http_client();
        let authority = reqwest::Certificate::from_pem(read("ca.crt").as_bytes()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = client.request(method, format!("{}{path}", self.url())).bearer_auth(read("token").trim());
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        Answer::of(request.header("content-type", content_type).body(body)).await
    }

    /// The arguments are between spaces.
    pub async fn kubectl(&self, arguments: &str, input: &str) -> String {
        self.kubectl_with(&self.kubeconfig(), arguments, input).await.ok()
    }

    /// The same for any server, and whether it succeeds or not.
    pub async fn kubectl_with(&self, kubeconfig: &str, arguments: &str, input: &str) -> Output {
        run(&mut kubectl(self.folder.path(), kubeconfig, arguments), input.as_bytes()).await
    }

    pub async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {what}"), "").await).unwrap()
    }

    /// A custom kind with namespaces, which takes any fields.
    pub async fn define(&self, kind: &str, group: &str, version: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        self.kubectl("apply -f -", &definition.to_string()).await;
        self.kubectl(&format!("wait --for=condition=Established crd/{plural}.{group}"), "").await;
    }

    /// Writes a kubeconfig that logs in as a service account, and returns its path.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> String {
        let admin = std::fs::read_to_string(self.folder.path().join("token")).unwrap();
        let token = self.kubectl(&format!("-n {namespace} create token {account}"), "").await;
        let text = std::fs::read_to_string(self.kubeconfig()).unwrap().replace(admin.trim(), token.trim());
        write_file(&self.folder, &format!("kubeconfig-{account}"), &text)
    }

    /// Has etcd forget every version that exists so far.
    pub async fn compact(&self) {
        for _ in 0..2 {
            self.kubectl(&format!("create configmap c{}", fastrand::u64(..)), "").await;
        }
        let list: Value = serde_json::from_str(&self.kubectl("get --raw /api/v1/events", "").await).unwrap();
        let mut etcdctl = command("etcdctl");
        etcdctl.arg(format!("--endpoints=http://127.0.0.1:{}", self.port + 1)).arg("compact");
        run(etcdctl.arg(list["metadata"]["resourceVersion"].as_str().unwrap()), b"").await.ok();
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.terminate();
    }
}
