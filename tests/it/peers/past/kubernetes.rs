//! kubectl on a real control plane, and then on its recording. There are no nodes, so the test plays their kubelets.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use regex::Regex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::super::control_plane::{ControlPlane, kubectl};
use super::super::incidents::kubelet::{Kubelet, Program};
use super::{Printed, SECRET, difference};
use crate::support::*;

/// Those beside the defaults that have columns of their own.
const MORE_KINDS: &str = "--kubernetes-kind=Secret,Endpoints,PersistentVolume,StorageClass,PriorityClass,\
                          PodDisruptionBudget,ControllerRevision,ReplicationController,*.example.com";
/// The commands that are compared at each moment.
const ALWAYS: [&str; 6] = [
    "get pods -A -o wide",
    "get all -n shop",
    "get events -n shop -o wide",
    "events -n shop",
    "describe deployment web -n shop",
    "rollout history deployment web -n shop",
];
/// What the controllers write to.
const BUSY: [&str; 8] = [
    "api/v1/pods",
    "api/v1/events",
    "api/v1/namespaces",
    "apis/apps/v1/deployments",
    "apis/apps/v1/replicasets",
    "apis/apps/v1/statefulsets",
    "apis/apps/v1/daemonsets",
    "apis/batch/v1/jobs",
];

struct Stage {
    plane: ControlPlane,
    server: Server,
    kubelet: Kubelet,
    _database: TestDatabase,
}

impl Stage {
    async fn start(flags: &[&str]) -> Self {
        let (plane, database) = tokio::join!(ControlPlane::start(true), TestDatabase::new());
        plane.kubectl("apply -f -", include_str!("definition.yaml")).await;
        plane.kubectl("wait --for=condition=Established crd/kaches.example.com", "").await;
        let (source, key) = (format!("--kubernetes=prod={}", plane.kubeconfig()), master_key(&plane.folder, "1"));
        let server = Server::on(&database.url, &[&[&source, MORE_KINDS, &key], flags].concat()).await;
        let kubelet = Kubelet(Program::new(&plane, "kubelet", None));
        kubelet.add_node("one", json!({"pool": "main"})).await;
        Self { plane, server, kubelet, _database: database }
    }

    async fn kubectl(&self, arguments: &str) {
        self.plane.kubectl(&format!("-n shop {arguments}"), "").await;
    }

    async fn add_shop(&self) {
        self.kubectl("create namespace shop").await;
        let path = "/api/v1/namespaces/shop/serviceaccounts/default";
        until("Pods can be made", async || self.plane.request(Method::GET, path, None).await.status == 200).await;
    }

    /// Whether annals has what the cluster has of these collections, and what that is.
    async fn versions(&self, collections: &[&str]) -> (bool, Vec<BTreeSet<String>>) {
        let versions = |list: Value| {
            let items = list["items"].as_array().into_iter().flatten();
            BTreeSet::from_iter(items.map(|it| it["metadata"]["resourceVersion"].to_string()))
        };
        let (mut theirs, mut is_level) = (Vec::new(), true);
        for path in collections {
            theirs.push(versions(self.kubelet.0.send(Method::GET, &format!("/{path}"), Value::Null).await));
            let ours = self.server.get(&format!("/v1/kubernetes/prod/now/{path}")).await;
            is_level &= ours.status == 200 && theirs.last() == Some(&versions(ours.ok()));
        }
        (is_level, theirs)
    }

    async fn until_recorded(&self, collections: &[&str]) {
        until("all is recorded", async || self.versions(collections).await.0).await;
    }

    /// Runs the commands on the cluster while nothing changes in it. An Event's time is in whole seconds, so the moment
    /// is the end of one.
    async fn moment(&self, commands: &[&str]) -> Vec<Printed> {
        let mut printed = Vec::new();
        until("the cluster stands still", async || {
            let (true, before) = self.versions(&BUSY).await else { return false };
            let now = chrono::Utc::now();
            let at = chrono::DateTime::from_timestamp(now.timestamp(), 999_999_000).unwrap();
            let print = async |arguments: &&str| {
                let output = self.plane.kubectl_with(&self.plane.kubeconfig(), arguments, "").await;
                Printed { at: at.to_rfc3339(), arguments: (*arguments).to_owned(), text: outcome(output) }
            };
            printed = futures_util::stream::iter(commands).map(print).buffered(2).collect().await;
            until("the second is over", async || chrono::Utc::now() > at).await;
            self.versions(&BUSY).await == (true, before)
        })
        .await;
        printed
    }

    async fn kubeconfig(&self, arguments: &[&str]) -> String {
        let text = self.server.run(&[&["kubeconfig"], arguments].concat()).await.ok();
        write_file(&self.plane.folder, "past", &text)
    }

    /// Changes the cluster nine times, and returns what kubectl has printed before, between and after.
    async fn ten_moments(&self) -> Vec<Printed> {
        let with = |more: &[&'static str]| [&ALWAYS[..], more].concat();
        self.add_shop().await;
        // It sorts before `shop`, since Kubernetes compares `shop-eu/` with `shop/`.
        self.kubectl("create namespace shop-eu").await;
        let mut printed = self.moment(&with(&["get nodes -o wide", "get namespaces", "get pod none -n shop"])).await;

        self.kubectl("create deployment web --image=web:1 --replicas=2").await;
        self.kubectl("create deployment other --image=other:1 --namespace=shop-eu").await;
        self.kubectl("rollout status deployment web").await;
        printed.extend(self.moment(&with(&["describe pods -n shop", "describe node one"])).await);

        self.kubectl(&format!("set env deployment web PASSWORD={SECRET}")).await;
        self.kubectl("rollout status deployment web").await;
        printed.extend(self.moment(&with(&["get deployment web -n shop -o yaml", "get rs -n shop -o wide"])).await);

        self.kubectl("set image deployment web web=web:typo").await;
        until("the image cannot be pulled", async || {
            self.plane.kubectl("-n shop get pods", "").await.contains("ImagePull")
        })
        .await;
        let selectors =
            ["get pods -A -l app=web --chunk-size=1", "get pods -A --field-selector=metadata.namespace!=shop"];
        printed.extend(self.moment(&with(&selectors)).await);

        self.kubectl("rollout undo deployment web").await;
        self.kubectl("rollout status deployment web").await;
        printed.extend(self.moment(&with(&["rollout history deployment web -n shop --revision=3"])).await);

        self.kubelet.crash("web", "out of luck").await;
        self.kubelet.fail_probe("other", "Readiness probe failed").await;
        let warnings = ["get events -A --field-selector=type=Warning", "events -n shop --for=deployment/web"];
        printed.extend(self.moment(&with(&[warnings[0], warnings[1], "describe pods -A"])).await);

        self.plane.kubectl("-n shop create -f -", include_str!("kinds.yaml")).await;
        self.kubectl("create secret generic bank --from-literal=a=b").await;
        self.kubectl("create configmap settings --from-literal=a=on --from-literal=b=2").await;
        self.kubectl("create quota share --namespace=default --hard=services.nodeports=4,limits.cpu=8").await;
        let quota =
            json!({"status": {"hard": {"services.nodeports": "4", "limits.cpu": "8"}, "used": {"limits.cpu": "1"}}});
        self.kubelet.0.send(Method::PATCH, "/api/v1/namespaces/default/resourcequotas/share/status", quota).await;
        self.kubelet.ready_pod("db").await;
        self.until_recorded(&["apis/example.com/v1/kaches", "api/v1/configmaps", "api/v1/resourcequotas"]).await;
        let kinds = [
            "get all -n shop -o wide",
            "get cm,secret,sa,ep,endpointslices,ing,netpol,pdb,pvc,limits,quota,controllerrevisions,rc -A -o wide",
            "get pv,sc,pc,crd,roles,rolebindings,clusterroles,clusterrolebindings -n shop -o wide",
            "get events.events.k8s.io -n shop --field-selector=regarding.kind=Pod",
            "get kc -n shop --show-labels --sort-by=.metadata.name",
            "describe svc,sts,ds,job,cronjob,ing,hpa,cm,kc -n shop",
        ];
        printed.extend(self.moment(&with(&kinds)).await);

        self.kubectl("scale deployment web --replicas=1").await;
        self.kubectl("cordon one").await;
        self.until_recorded(&["api/v1/nodes"]).await;
        printed
            .extend(self.moment(&with(&["get nodes", "get pods -A -o name --field-selector=spec.nodeName=one"])).await);

        self.kubectl("delete deployment web --cascade=foreground").await;
        printed.extend(self.moment(&with(&[])).await);

        self.kubectl("delete statefulset,daemonset,job --all --cascade=foreground").await;
        printed.extend(self.moment(&with(&["get pods -n shop"])).await);
        printed
    }
}

/// What a command has printed, or else the error with which it has failed.
fn outcome(output: Output) -> String {
    let errors = output.stderr.lines().filter(|line| !line.starts_with("Warning: "));
    output.stdout + &Vec::from_iter(errors).join("\n")
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn kubectl_prints_of_ten_past_moments_what_it_printed_then() {
    let mut stage = Stage::start(&[]).await;
    let printed = tokio::select! {
        printed = stage.ten_moments() => printed,
        () = stage.kubelet.run() => unreachable!(),
    };
    let resources = stage.plane.kubectl("api-resources --no-headers", "").await;
    stage.plane.stop().await;

    let mut differences = Vec::new();
    let moments = Vec::from_iter(printed.chunk_by(|a, b| a.at == b.at));
    // The Lease of a node is not recorded, and `describe` words its absence as the server does.
    let left_out = Regex::new(r"(?m)^Lease:.*").unwrap();
    for moment in &moments {
        let kubeconfig = stage.kubeconfig(&["--at", &moment[0].at]).await;
        let compare = async |then: &Printed| {
            let ours = outcome(stage.plane.kubectl_with(&kubeconfig, &then.arguments, "").await);
            assert!(!ours.contains(SECRET));
            difference(then, &ours, |text| left_out.replace_all(text, "").into_owned())
        };
        differences.extend(futures_util::stream::iter(*moment).map(compare).buffered(2).collect::<Vec<_>>().await);
    }
    let differences = Vec::from_iter(differences.into_iter().flatten());
    assert!(moments.len() == 10 && differences.is_empty(), "{} moments\n{}", moments.len(), differences.join("\n"));
    let all = String::from_iter(printed.iter().map(|it| it.text.as_str()));
    for word in [
        "ImagePullBackOff",
        "CrashLoopBackOff",
        "SchedulingDisabled",
        "ScalingReplicaSet",
        "NotFound",
        "cache.example.com/hot",
    ] {
        assert_contains(&all, word);
    }

    // Each kind that is recorded has the names that the cluster gave it.
    let kubeconfig = stage.kubeconfig(&["--at", &printed[printed.len() - 1].at]).await;
    let ours = stage.plane.kubectl_with(&kubeconfig, "api-resources --no-headers", "").await.ok();
    let [theirs, ours] =
        [resources, ours].map(|text| BTreeSet::from_iter(super::comparable(&text).lines().map(str::to_owned)));
    assert!(ours.is_subset(&theirs) && ours.len() == 35, "{ours:#?}");
    let unrecorded = stage.plane.kubectl_with(&kubeconfig, "get leases", "").await;
    assert_contains(&unrecorded.stderr, "Warning: prod does not record Lease");
    for (arguments, cause) in [
        ("delete configmap settings -n shop", "cannot be changed"),
        ("logs deployment/other -n shop-eu", "not the logs"),
        ("exec deployment/other -n shop-eu -- true", "needs a cluster that runs"),
    ] {
        assert_contains(&stage.plane.kubectl_with(&kubeconfig, arguments, "").await.failed(), cause);
    }

    // From before the first rollout, a watch plays what followed.
    let playing = stage.kubeconfig(&["--at", &printed[0].at, "--play=1000x"]).await;
    let mut watch =
        kubectl(stage.plane.folder.path(), &playing, "get pods -n shop -w --output-watch-events").spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    for words in [["ADDED", "Pending"], ["MODIFIED", "ImagePullBackOff"], ["DELETED", "db-0"]] {
        let has_all = |line: String| words.iter().all(|word| line.contains(word));
        while !has_all(in_time("a line", lines.next_line()).await.unwrap().unwrap()) {}
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_deleted_namespace_is_recovered_with_its_sealed_values() {
    let mut stage = Stage::start(&["--seal"]).await;
    let Stage { plane, server, kubelet, .. } = &stage;
    // What YAML could take for something else.
    let odd = [
        "on",
        "n",
        "0644",
        "1e3",
        "0x1F",
        "1_000",
        "12:30",
        "2026-01-01",
        "~",
        "null",
        "",
        " a ",
        "a: b",
        "#",
        "a\n\n",
        " a\n\tb",
        "\u{1b}é\u{85}\u{2028}",
        "=",
        "<<",
    ];
    let data =
        serde_json::Map::from_iter(odd.iter().enumerate().map(|(number, text)| (format!("k{number}"), json!(text))));
    let env = json!([{"name": "PASSWORD", "value": SECRET}, {"name": "QUOTED", "value": "hunter2 \"and\"\nmore"}]);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": "web:1", "env": env}]}});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
         "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bank"}, "stringData": {"key": SECRET}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "labels": {"y": "no"}}, "data": data},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare", "labels": {"app": "bare"}}, "spec": template["spec"]},
    ]});
    let kinds =
        "deploy,sts,ds,cj,rc,secret,cm,svc,ep,endpointslices,ing,netpol,hpa,pdb,pvc,limits,roles,rolebindings,kc";
    // All that is not the cluster's own choice.
    let contents = async || {
        let mut list = plane.get(&format!("-n shop {kinds}")).await;
        let items = list["items"].as_array_mut().unwrap();
        items.extend([
            plane.get("-n shop pod bare").await,
            plane.get("-n shop job migrate").await,
            plane.get("ns shop").await,
        ]);
        for item in items.iter_mut().map(|item| item.as_object_mut().unwrap()) {
            item.remove("status");
            let metadata = item["metadata"].as_object_mut().unwrap();
            metadata.retain(|name, _| ["name", "namespace", "labels", "finalizers"].contains(&name.as_str()));
        }
        let chosen = Regex::new(r#"127\.96\.0\.\d+|kube-api-access-\w+|"[0-9a-f-]{36}""#).unwrap();
        chosen.replace_all(&format!("{list:#}"), "").into_owned()
    };
    let work = async {
        stage.add_shop().await;
        stage.kubectl("label namespace shop team=payments").await;
        plane.kubectl("-n shop apply -f -", &objects.to_string()).await;
        plane.kubectl("-n shop create -f -", include_str!("kinds.yaml")).await;
        // No controller would take it off the claim here.
        stage.kubectl(r#"patch pvc data -p {"metadata":{"finalizers":null}}"#).await;
        kubelet.ready_pod("bare").await;
        let before = contents().await;
        stage.kubectl("delete namespace shop").await;
        stage.until_recorded(&["api/v1/namespaces", "api/v1/secrets"]).await;

        let recover = ["recover", "-n", "shop", "--before-deletion"];
        let refused = server.run(&recover).await;
        assert_eq!(refused.stdout, "");
        assert_contains(&refused.stderr, "Secret bank: data.key was redacted");
        assert_contains(&refused.failed(), "give --reveal");
        let manifests = server.run(&[&recover[..], &["--reveal"]].concat()).await.ok();
        assert!(!manifests.contains("ReplicaSet") && !manifests.contains("resourceVersion"), "{manifests}");
        stage.add_shop().await;
        plane.kubectl("apply -f -", &manifests).await;
        stage.kubectl(r#"patch pvc data -p {"metadata":{"finalizers":null}}"#).await;
        kubelet.ready_pod("bare").await;
        let after = contents().await;
        assert_eq!(before.lines().zip(after.lines()).find(|(a, b)| a != b), None);
        assert!(before == after && before.contains(SECRET));
    };
    tokio::select! {
        () = work => {}
        () = kubelet.run() => unreachable!(),
    }
    stage.plane.stop().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn kubectl_sends_its_token_over_https_and_sees_one_namespace() {
    let (database, folder) = (TestDatabase::new().await, open_temp_dir());
    let plain = Server::guarded(&database.url).await;
    plain.run(&["import", "--source=demo", INCIDENT]).await.ok();
    assert_contains(&plain.run(&["kubeconfig"]).await.failed(), "only over HTTPS");
    let token = plain.token_with(r#"kubernetes "store" { policy = "read" }"#).await;

    let authority = certify(&folder, "ca.pem");
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| format!("{}/{name}", folder.path().display()));
    let mut server = Server::on(&database.url, &["--acl", "--tls-cert", &certificate, "--tls-key", &key]).await;
    server.token.clone_from(&token);
    let text = server.run(&["kubeconfig", "--ca-cert", &authority, "-n", "store"]).await.ok();
    assert!(!text.contains(&token));
    let kubeconfig = write_file(&folder, "past", &text);
    let ask = async |arguments: &str, token: &str| {
        run(kubectl(folder.path(), &kubeconfig, arguments).env("ANNALS_TOKEN", token), b"").await
    };

    assert_contains(&ask("get deployments", "").await.failed(), "set ANNALS_TOKEN");
    assert_contains(&ask("get deployments", &token).await.ok(), "UP-TO-DATE");
    assert_eq!(ask("get namespaces -o name", &token).await.ok(), "namespace/store\n");
    assert_contains(&ask("get pods -n default", &token).await.failed(), "Forbidden");
    for (question, answer) in [("list pods", "yes"), ("list pods -n default", "no"), ("delete pods", "no")] {
        assert!(ask(&format!("auth can-i {question}"), &token).await.stdout.starts_with(answer), "{question}");
    }
}
