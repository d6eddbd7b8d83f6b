//! An API server that refuses what a test tells it to, which a real one will not do on demand.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::object;
use crate::support::*;

pub const KNATIVE: &str = "serving.knative.dev/v1";
pub const TOKEN: &str = "test-token";

/// The version, the kind, the plural and a short name.
const KINDS: [[&str; 4]; 4] = [
    ["v1", "Pod", "pods", "po"],
    ["v1", "ConfigMap", "configmaps", "cm"],
    ["v1", "Service", "services", "svc"],
    [KNATIVE, "Service", "services", "ksvc"],
];
/// A server may send fewer objects than were asked for.
const PAGE_OBJECTS: usize = 2;

pub struct ScriptedKubernetes {
    pub url: String,
    pub folder: TempDir,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// The header that each request must have.
    authorization: Option<String>,
    /// Each object that was created, with its collection's path. The version is its place, from 1.
    objects: Vec<(String, Value)>,
    watches: Vec<(String, mpsc::UnboundedSender<String>)>,
    /// By a part of the URL: the status and the `Retry-After` of the next answers.
    refusals: BTreeMap<String, VecDeque<(u16, Option<u64>)>>,
    requests: Vec<(String, Instant)>,
}

impl ScriptedKubernetes {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { authorization: Some(format!("Bearer {TOKEN}")), ..State::default() }));
        let shared = state.clone();
        let answer = move |uri: Uri, headers: HeaderMap| async move { shared.lock().unwrap().answer(&uri, &headers) };
        let task = tokio::spawn(async { axum::serve(listener, axum::Router::new().fallback(answer)).await.unwrap() });
        Self { url, folder: open_temp_dir(), state, _task: AbortOnDropHandle::new(task) }
    }

    /// The flag that records these kinds, and no others, as the source `k8s`.
    pub fn config(&self, kinds: &[&str]) -> String {
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.url}}],
            "users": [{"name": "u", "user": {"token": TOKEN}}],
        });
        self.config_with(&write_file(&self.folder, "kubeconfig", &kubeconfig.to_string()), kinds)
    }

    pub fn config_with(&self, kubeconfig: &str, kinds: &[&str]) -> String {
        let text = format!("[[kubernetes]]\nname = 'k8s'\nkubeconfig = '{kubeconfig}'\nkinds = {kinds:?}");
        format!("--config={}", write_file(&self.folder, "annals.toml", &text))
    }

    pub fn create(&self, api_version: &str, kind: &str, name: &str) {
        let [.., plural, _] = KINDS.into_iter().find(|it| it[..2] == [api_version, kind]).unwrap();
        let path = format!("{}/{plural}", root(api_version));
        let mut state = self.state.lock().unwrap();
        let object = object(api_version, kind, name, state.objects.len() as u64 + 1);
        state
            .watches
            .iter()
            .filter(|(watched, _)| *watched == path)
            .for_each(|(_, lines)| _ = lines.send(added(&object)));
        state.objects.push((path, object));
    }

    pub fn refuse(&self, part: &str, answers: &[(u16, Option<u64>)]) {
        self.state.lock().unwrap().refusals.insert(part.to_owned(), answers.iter().copied().collect());
    }

    /// Also ends the watches.
    pub fn require_token(&self, token: Option<&str>) {
        let mut state = self.state.lock().unwrap();
        state.authorization = token.map(|token| format!("Bearer {token}"));
        state.watches.clear();
    }

    /// When each request came whose URL has this part.
    pub fn requests(&self, part: &str) -> Vec<Instant> {
        self.state.lock().unwrap().requests.iter().filter(|(url, _)| url.contains(part)).map(|it| it.1).collect()
    }
}

impl State {
    fn answer(&mut self, uri: &Uri, headers: &HeaderMap) -> Response {
        if headers.get("authorization").map(|given| given.to_str().unwrap()) != self.authorization.as_deref() {
            return (StatusCode::UNAUTHORIZED, "Unauthorized").into_response();
        }
        // The end is marked, so that a part can say that nothing follows.
        let url = format!("{uri}$");
        self.requests.push((url.clone(), Instant::now()));
        let mut refusals = self.refusals.iter_mut().filter(|(part, _)| url.contains(*part));
        if let Some((status, seconds)) = refusals.find_map(|(_, answers)| answers.pop_front()) {
            let header = seconds.map(|seconds| [("retry-after", seconds.to_string())]);
            return (StatusCode::from_u16(status).unwrap(), header, "Please try again later.").into_response();
        }
        let path = uri.path();
        let served = KINDS.iter().filter(|[api_version, ..]| root(api_version) == path).map(|[_, kind, plural, short]| {
            json!({"kind": kind, "name": plural, "singularName": "", "shortNames": [short], "namespaced": true, "verbs": ["list", "watch"]})
        });
        let served = Vec::from_iter(served);
        let knative = json!({"name": "serving.knative.dev", "versions": [{"groupVersion": KNATIVE, "version": "v1"}]});
        match path {
            "/apis" => Json(json!({"groups": [knative]})).into_response(),
            "/api/v1/namespaces/kube-system" => Json(object("v1", "Namespace", "kube-system", 1)).into_response(),
            _ if !served.is_empty() => Json(json!({"groupVersion": "v1", "resources": served})).into_response(),
            _ => self.collection(path, &Query::try_from_uri(uri).unwrap().0),
        }
    }

    fn collection(&mut self, path: &str, query: &HashMap<String, String>) -> Response {
        let number = |name: &str| query.get(name).and_then(|text| text.parse::<usize>().ok()).unwrap_or(0);
        let later = self.objects.iter().skip(number("resourceVersion"));
        let objects = Vec::from_iter(later.filter(|(own, _)| own == path).map(|(_, object)| object));
        if query.contains_key("watch") {
            let (lines, mut sent) = mpsc::unbounded_channel();
            objects.into_iter().for_each(|object| _ = lines.send(added(object)));
            self.watches.push((path.to_owned(), lines));
            let sent =
                futures_util::stream::poll_fn(move |it| sent.poll_recv(it).map(|it| it.map(Ok::<_, Infallible>)));
            return Body::from_stream(sent).into_response();
        }
        let end = objects.len().min(number("continue") + PAGE_OBJECTS);
        let next = if end < objects.len() { end.to_string() } else { String::new() };
        let metadata = json!({"resourceVersion": self.objects.len().to_string(), "continue": next});
        Json(json!({"metadata": metadata, "items": objects[number("continue")..end]})).into_response()
    }
}

fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version == "v1" { "api" } else { "apis" })
}

fn added(object: &Value) -> String {
    format!("{}\n", json!({"type": "ADDED", "object": object}))
}

/// A server that has come to follow the source `k8s`.
pub async fn following(database: &TestDatabase, config: &str) -> Server {
    let server = Server::listed(&database.url, &[config]).await;
    until("it has come to follow", async || server.log().contains("following")).await;
    server
}

/// Waits until these are the names of the objects.
pub async fn until_objects(server: &Server, topic: &str, names: &str) {
    let listed =
        async || super::column(&server.get(&format!("/v1/state?topic={topic}")).await.ok()["Objects"], "/Version/Key");
    until(&format!("{topic} lists {names}"), async || listed().await == names).await;
}
