//! The Helm chart, installed on a real control plane. That has no node, so `image` runs its Pod.

use reqwest::Method;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::kubernetes::DEFAULT_KINDS;
use crate::support::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const FULL_VALUES: &str = include_str!("../../data/chart/full-values.yaml");

/// The arguments are between spaces, and `CHART` among them is the chart.
pub async fn helm(plane: &ControlPlane, arguments: &str, input: &str) -> Output {
    let mut helm = piped(std::env::var("ANNALS_TEST_HELM").expect("run this with make test-peers"));
    helm.env_clear().env("HOME", plane.folder.path()).env("KUBECONFIG", plane.kubeconfig());
    run(helm.args(arguments.split(' ').map(|word| if word == "CHART" { CHART } else { word })), input.as_bytes()).await
}

/// A control plane whose namespace `annals` enforces the level `restricted`.
pub async fn restricted_plane() -> ControlPlane {
    let plane = ControlPlane::start(true).await;
    plane.kubectl("create namespace annals", "").await;
    plane.kubectl("label namespace annals pod-security.kubernetes.io/enforce=restricted", "").await;
    plane
}

/// Waits until the controllers have had so many Pods of the release admitted, and returns one.
pub async fn admitted_pod(plane: &ControlPlane, count: usize) -> Value {
    let mut pods = Value::Null;
    until("its Pods are admitted", async || {
        pods = plane.request(Method::GET, "/api/v1/namespaces/annals/pods", None).await.ok()["items"].take();
        pods.as_array().unwrap().len() == count
    })
    .await;
    pods.get(0).cloned().unwrap_or_default()
}

/// Records the cluster as the Pod would: with its account and its choice of kinds.
async fn record_as(plane: &ControlPlane, pod: &Value, kinds: usize) {
    let login = plane.kubeconfig_of("annals", pod["spec"]["serviceAccountName"].as_str().unwrap()).await;
    let arguments = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    let mut flags = Vec::from_iter(arguments.filter(|it| it.starts_with("--kubernetes-kind")));
    let flag = format!("--kubernetes=k8s={login}");
    flags.push(&flag);
    let database = TestDatabase::new().await;
    let server = Server::on(&database.url, &flags).await;
    server.until_source("k8s", "State", |state| state == "following").await;
    server.until_source("k8s", "Kinds", |it| it.as_array().unwrap().len() == kinds).await;
    assert_eq!(server.source("k8s").await["Warnings"], json!([]));

    for namespace in ["annals", "default", "shop"] {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview", "spec": {"namespace": namespace}});
        let answer = plane.kubectl_with(&login, "create --validate=false -o json -f -", &review.to_string()).await.ok();
        let rules = serde_json::from_str::<Value>(&answer).unwrap()["status"]["resourceRules"].take();
        // Everybody may ask for a review of themselves.
        for rule in
            rules.as_array().unwrap().iter().filter(|rule| !rule["resources"].to_string().contains("selfsubject"))
        {
            assert!([json!(["list", "watch"]), json!(["get"])].contains(&rule["verbs"]), "{rule}");
            assert!(!rule["resources"].to_string().contains("secrets"), "{rule}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes and Helm"]
async fn without_values_it_records_every_kind_and_keeps_its_keys_and_its_volume() {
    let mut plane = restricted_plane().await;
    let notes = helm(&plane, "-n annals install annals CHART", "").await.ok();
    assert_contains(&notes, "kubectl -n annals get secret annals-keys");
    record_as(&plane, &admitted_pod(&plane, 1).await, DEFAULT_KINDS).await;

    let kept = async || {
        let [keys, claim] =
            [plane.get("-n annals secret annals-keys").await, plane.get("-n annals pvc data-annals-0").await];
        json!([keys["data"], claim["metadata"]["uid"], claim["metadata"]["deletionTimestamp"]])
    };
    let first = kept().await;
    for step in ["upgrade annals CHART --set extraArgs={--seal}", "uninstall annals", "install annals CHART"] {
        helm(&plane, &format!("-n annals {step}"), "").await.ok();
        admitted_pod(&plane, usize::from(!step.starts_with("uninstall"))).await;
        assert_eq!(kept().await, first, "{step}");
    }
    for (value, cause) in [
        ("replicas=2", "several servers need a database"),
        ("persistance.size=1Gi", "persistance"),
        ("audit.enabled=true", "needs tls.enabled"),
        ("ingress.enabled=true", "needs ingress.host"),
    ] {
        assert_contains(&helm(&plane, &format!("template annals CHART --set {value}"), "").await.failed(), cause);
    }
    plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes and Helm"]
async fn with_every_value_it_is_admitted_and_its_files_serve_an_api_server() {
    let mut plane = restricted_plane().await;
    plane.kubectl("create namespace shop", "").await;
    plane.define("ServiceMonitor", "monitoring.coreos.com", "v1").await;
    let notes = helm(&plane, "-n annals install annals CHART --values -", FULL_VALUES).await.ok();
    assert_contains(&notes, r#"-o go-template="{{ index .data \"$file\" }}" > $file"#);
    let pod = admitted_pod(&plane, 2).await;
    assert!(!pod.to_string().contains(":word@"), "{pod}");
    record_as(&plane, &pod, DEFAULT_KINDS + 1).await;
    let tls = plane.get("-n annals secret annals-tls").await["data"].take();
    helm(&plane, "-n annals upgrade annals CHART --values -", FULL_VALUES).await.ok();
    assert_eq!(plane.get("-n annals secret annals-tls").await["data"], tls);

    // A server with the chart's certificate, and a second API server with the chart's files.
    let (folder, database) = (open_temp_dir(), TestDatabase::new().await);
    let [authority, certificate, key] =
        ["ca.crt", "tls.crt", "tls.key"].map(|name| write_file(&folder, name, &decoded(&tls[name])));
    let server = Server::on(&database.url, &["--acl", "--tls-cert", &certificate, "--tls-key", &key]).await;
    let ask = async |token: &str, words: &str| {
        let mut command = server.command(&Vec::from_iter(words.split(' ')));
        run(command.env("ANNALS_CACERT", &authority).env("ANNALS_TOKEN", token), b"").await.ok()
    };
    let secret_of =
        |text: String| serde_json::from_str::<Value>(&text).unwrap()["SecretID"].as_str().unwrap().to_owned();
    let token = secret_of(ask("", "acl bootstrap").await);
    let files = plane.get("-n annals configmap annals-audit").await["data"].take();
    let [policy, webhook, rules] = ["audit-policy.yaml", "audit-webhook.yaml", "audit-sender.hcl"].map(|name| {
        write_file(&folder, name, &files[name].as_str().unwrap().replace("https://127.96.0.50:443", &server.url))
    });
    assert_contains(&std::fs::read_to_string(&webhook).unwrap(), &server.url);
    ask(&token, &format!("acl policy apply audit-sender {rules}")).await;
    write_file(
        &folder,
        "token",
        &secret_of(ask(&token, "acl token create --name apiserver --policy audit-sender").await),
    );
    plane.stop().await;
    let flags = [
        &format!("--audit-policy-file={policy}"),
        &format!("--audit-webhook-config-file={webhook}"),
        "--audit-webhook-batch-max-wait=100ms",
    ];
    let mut audited = ControlPlane::start_with(false, &flags).await;
    audited.kubectl("create namespace seen", "").await;
    until("the request arrives", async || ask(&token, "export").await.contains(r#""name":"seen""#)).await;
    audited.stop().await;
}

/// A value of a Secret.
pub fn decoded(value: &Value) -> String {
    use base64::Engine;
    String::from_utf8(base64::prelude::BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}
