//! A random workload on a real Kubernetes, while annals is killed and frozen. The cluster's own lists are the oracle.
//! `SEED` chooses another workload.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use crate::support::*;

const NAMESPACES: [&str; 2] = ["team", "team-ci"];
/// So few that names are used again.
const NAMES: u8 = 3;

struct Kind {
    topic: &'static str,
    api_version: &'static str,
    plural: &'static str,
}

const KINDS: [Kind; 5] = [
    Kind { topic: "ConfigMap", api_version: "v1", plural: "configmaps" },
    Kind { topic: "Pod", api_version: "v1", plural: "pods" },
    Kind { topic: "Deployment", api_version: "apps/v1", plural: "deployments" },
    Kind { topic: "Widget.a.example", api_version: "a.example/v1", plural: "widgets" },
    Kind { topic: "Widget.b.example", api_version: "b.example/v1", plural: "widgets" },
];

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    Kill,
    /// The cursors that were saved lag behind the log.
    KillInMidWork,
    Freeze,
    /// The cluster forgets the changes meanwhile.
    KillAndCompact,
}

/// By namespace and name.
type Objects = BTreeMap<String, Value>;

/// What the cluster had at one moment.
struct Sample {
    kind: &'static Kind,
    time: DateTime<Utc>,
    objects: Objects,
}

struct World {
    plane: ControlPlane,
    random: fastrand::Rng,
    samples: Vec<Sample>,
}

impl Kind {
    /// `scope` is empty, or names a namespace.
    fn path(&self, scope: &str) -> String {
        format!(
            "/{}/{}{scope}/{}",
            if self.api_version == "v1" { "api" } else { "apis" },
            self.api_version,
            self.plural
        )
    }

    fn manifest(&self, name: &str) -> Value {
        let kind = self.topic.split('.').next().unwrap();
        let pod = json!({"containers": [{"name": "c", "image": "example.invalid/c"}]});
        let labels = json!({"app": name});
        let mut manifest = json!({"apiVersion": self.api_version, "kind": kind, "metadata": {"name": name}});
        match kind {
            "Pod" => manifest["spec"] = pod,
            "Deployment" => {
                let template = json!({"metadata": {"labels": labels}, "spec": pod});
                manifest["spec"] = json!({"selector": {"matchLabels": labels}, "template": template});
            }
            _ => {}
        }
        manifest
    }
}

/// Without the fields that a list leaves out, or that annals shortens.
fn by_name<'v>(objects: impl Iterator<Item = &'v Value>) -> Objects {
    let entry = |object: &Value| {
        let mut object = object.clone();
        json_patch::merge(&mut object, &json!({"apiVersion": null, "kind": null, "metadata": {"managedFields": null}}));
        (format!("{}/{}", object["metadata"]["namespace"], object["metadata"]["name"]), object)
    };
    objects.map(entry).collect()
}

/// The objects, and whether the answer has a warning.
async fn recorded(server: &Server, kind: &Kind, time: Option<DateTime<Utc>>) -> (Objects, bool) {
    let at = time.map(|time| format!("&at={}", time.to_rfc3339_opts(SecondsFormat::Micros, true)));
    let state = server.get(&format!("/v1/state?topic={}{}", kind.topic, at.unwrap_or_default())).await.ok();
    assert!(state["Next"].is_null());
    let objects = by_name(state["Objects"].as_array().unwrap().iter().map(|found| &found["Object"]));
    (objects, !state["Warnings"].as_array().unwrap().is_empty())
}

impl World {
    async fn new(seed: u64) -> Self {
        let plane = ControlPlane::start(true).await;
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        for group in ["a.example", "b.example"] {
            let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
            let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.{group}")}, "spec": spec});
            plane.kubectl("create -f -", &definition.to_string()).await;
        }
        plane.kubectl("wait --for=condition=Established crd --all", "").await;
        for namespace in NAMESPACES {
            plane.kubectl(&format!("create namespace {namespace}"), "").await;
            let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
            until("Pods can be created", async || plane.request(Method::GET, &account, None).await.status == 200).await;
        }
        Self { plane, random: fastrand::Rng::with_seed(seed), samples: Vec::new() }
    }

    /// Creates, changes or deletes a few objects of each kind.
    async fn work(&mut self) {
        for kind in KINDS.iter().cycle().take(3 * KINDS.len()) {
            let collection = kind.path(&format!("/namespaces/{}", self.random.choice(NAMESPACES).unwrap()));
            let name = format!("o{}", self.random.u8(..NAMES));
            let mut patch = json!({"metadata": {"labels": {"n": self.random.u32(..).to_string()}}});
            if kind.topic == "Deployment" {
                patch["spec"] = json!({"replicas": self.random.u8(..3)});
            }
            let path = format!("{collection}/{name}");
            let mut answer = match self.random.u8(..3) {
                0 => self.plane.request(Method::DELETE, &path, None).await,
                _ => self.plane.request(Method::PATCH, &path, Some(patch)).await,
            };
            if answer.status == 404 {
                answer = self.plane.request(Method::POST, &collection, Some(kind.manifest(&name))).await;
            }
            assert!(answer.status < 300, "{}", answer.text());
        }
    }

    async fn list(&self, kind: &Kind) -> Objects {
        let mut answer = None;
        // A server that has just started answers 429 until its cache is filled.
        until("a list", async || {
            answer.insert(self.plane.request(Method::GET, &kind.path(""), None).await).status == 200
        })
        .await;
        by_name(answer.unwrap().ok()["items"].as_array().unwrap().iter())
    }

    /// Takes a sample if the cluster still has these objects. Controllers change them at any time.
    async fn sample(&mut self, kind: &'static Kind, objects: Objects) -> bool {
        let time = Utc::now();
        let is_steady = self.list(kind).await == objects;
        self.samples.extend(is_steady.then_some(Sample { kind, time, objects }));
        is_steady
    }

    /// Samples each kind. With a server, it first waits until that has the cluster's objects, with no warning.
    async fn sample_all(&mut self, server: Option<&Server>) {
        for kind in &KINDS {
            until(&format!("annals and the cluster agree on {}", kind.topic), async || {
                let objects = self.list(kind).await;
                if let Some(server) = server
                    && recorded(server, kind, None).await != (objects.clone(), false)
                {
                    return false;
                }
                self.sample(kind, objects).await
            })
            .await;
        }
    }

    /// Samples what has not changed since the last samples, without waiting for annals.
    async fn sample_again(&mut self) {
        let last = self.samples.iter().rev().take(KINDS.len()).map(|it| (it.kind, it.objects.clone()));
        for (kind, objects) in Vec::from_iter(last) {
            self.sample(kind, objects).await;
        }
    }
}

/// Waits until the cursors that are saved are newer than this.
async fn until_saved(database: &TestDatabase, time: DateTime<Utc>) {
    until("the cursors are saved", async || {
        let state: Value = serde_json::from_str(&database.bearings("k8s").await).unwrap();
        let mut cursors = state["kinds"].as_object().unwrap().iter().filter(|(name, _)| *name != "Event");
        cursors.all(|(_, cursor)| cursor["heard_at"].as_str().unwrap().parse::<DateTime<Utc>>().unwrap() > time)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn every_moment_is_the_clusters_or_has_a_warning() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut world, database) = tokio::join!(World::new(seed), TestDatabase::new());
    let kinds = ["Event", "cm", "po", "deploy", "Widget.a.example", "widgets.b.example"];
    let config = format!("[[kubernetes]]\nname = 'k8s'\nkubeconfig = 'kubeconfig'\nkinds = {kinds:?}");
    let config = format!("--config={}", write_file(&world.plane.folder, "annals.toml", &config));

    world.work().await;
    world.sample_all(None).await;
    let mut server = Server::listed(&database.url, &[&config]).await;
    world.sample_again().await;
    for outage in [Outage::Kill, Outage::KillInMidWork, Outage::KillAndCompact, Outage::Freeze, Outage::Kill] {
        for _ in 0..3 {
            world.work().await;
            world.sample_all(Some(&server)).await;
        }
        let sampled = Utc::now();
        world.work().await;
        if outage != Outage::KillInMidWork {
            until_saved(&database, sampled).await;
        }
        match outage {
            Outage::Freeze => server.signal(Signal::STOP),
            _ => server.kill().await,
        }
        for _ in 0..2 {
            world.work().await;
            world.sample_all(None).await;
        }
        if outage == Outage::KillAndCompact {
            world.plane.compact().await;
            world.plane.stop().await;
            world.plane.start_again().await;
            world.sample_all(None).await;
        }
        if outage == Outage::Freeze {
            // Times are only promised to within two seconds.
            tokio::time::sleep(Duration::from_secs(2)).await;
            server.signal(Signal::CONT);
        } else {
            server = Server::listed(&database.url, &[&config]).await;
        }
        world.sample_again().await;
    }
    world.work().await;
    world.sample_all(Some(&server)).await;

    let (mut certain, mut wrong) = (0, 0);
    for Sample { kind, time, objects } in &world.samples {
        let (recorded, has_warning) = recorded(&server, kind, Some(*time)).await;
        assert!(
            has_warning || recorded == *objects,
            "seed {seed}, {} at {time}:\n{recorded:?}\n{objects:?}",
            kind.topic
        );
        certain += usize::from(!has_warning);
        wrong += usize::from(recorded != *objects);
    }
    let count = world.samples.len();
    println!("seed {seed}: of {count} samples, {certain} have no warning, and {wrong} differ and have one");
    assert!(certain * 3 >= count && wrong > 0);
    for kind in ["PossibleGap", "RecordingResumed"] {
        assert!(!server.replay(&format!("source=k8s&type={kind}")).await.is_empty(), "no outage has led to a {kind}");
    }
    assert_eq!(server.replay("source=k8s&type=RecordingStarted&type=RecordingEnded").await.len(), kinds.len());
    world.plane.stop().await;
}
