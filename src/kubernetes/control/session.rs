//! The requests of one piece of work: who makes them, and how long they wait for an API server that is away.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Address, Cluster, Scope};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::kubernetes::api::discovery::Reader;
use crate::kubernetes::api::{Body, Call, Failure};
use crate::mutex::lock;

const JSON: &str = "application/json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
/// Kubernetes's limit.
const MANAGER_BYTES: usize = 128;
const PAGE: &str = "250";
const MAX_LISTED: usize = 5000;
/// A 500 may as well be lasting, as from a webhook that is broken.
const INTERNAL_ERROR_PATIENCE: Duration = Duration::from_secs(30);

pub struct Session {
    pub cluster: Arc<Cluster>,
    /// The field manager of its writes, by which `annals changes` names them.
    manager: String,
    patience: Duration,
    obstacle: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Vec<T>,
}

impl Session {
    pub fn new(cluster: Arc<Cluster>, manager: &str, patience: Duration) -> Self {
        let manager = manager[..manager.floor_char_boundary(MANAGER_BYTES)].to_owned();
        Self { cluster, manager, patience, obstacle: Mutex::default() }
    }

    /// Notes what the work is waiting for, so that a timeout can say it.
    pub fn set_obstacle(&self, obstacle: Option<String>) {
        *lock(&self.obstacle) = obstacle;
    }

    pub fn obstacle(&self) -> Option<String> {
        lock(&self.obstacle).clone()
    }

    /// Fails unless the API server takes the login.
    pub async fn greet(&self) -> Result<()> {
        self.read::<IgnoredAny>("/api").await.map(drop)
    }

    pub async fn get<T: DeserializeOwned + Send>(&self, address: &Address) -> Result<Option<T>> {
        unless_missing(self.read(&address.path()).await)
    }

    pub async fn require<T: DeserializeOwned + Send>(&self, address: &Address) -> Result<T> {
        let missing = || Error::new(ErrorKind::NotFound, format!("{address} does not exist on {}", self.cluster.name));
        self.get(address).await?.ok_or_else(missing)
    }

    /// `selector` is a parameter such as `labelSelector`, and its value.
    pub async fn list<T: DeserializeOwned>(&self, scope: &Scope, selector: (&str, &str)) -> Result<Vec<T>> {
        let (path, mut items, mut next) = (scope.collection().path(), Vec::new(), String::new());
        loop {
            let query = [selector, ("limit", PAGE), ("continue", &next)];
            let page: Page<T> = self.repeat(|| self.cluster.api.get(&path, &query)).await?;
            items.extend(page.items);
            next = page.metadata.continue_.unwrap_or_default();
            if items.len() > MAX_LISTED {
                let plural = &scope.collection().plural;
                return Err(Error::too_large(format!("it has over {MAX_LISTED} {plural}, which is the limit")));
            }
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    /// It is not sent again after a failure that leaves open whether it took effect.
    pub async fn create<T: DeserializeOwned>(&self, scope: &Scope, object: &Value) -> Result<T> {
        let path = scope.collection().path();
        let attempt = || async {
            match self.write(Method::POST, &path, JSON, object).await {
                Err(failure) if failure.error.kind() == ErrorKind::Busy => Err(failure),
                other => Ok(other),
            }
        };
        self.repeat(attempt).await?.map_err(explain)
    }

    /// Creates the object, unless one of its name exists.
    pub async fn create_once(&self, address: &Address, object: &Value) -> Result<()> {
        let path = address.scope.collection().path();
        let attempt = || async {
            // A quota would refuse the second before its name is looked at.
            match self.cluster.api.get(&address.path(), &[]).await {
                Err(failure) if code(&failure) == Some(404) => {}
                found => return found,
            }
            match self.write(Method::POST, &path, JSON, object).await {
                Err(failure) if failure.status.as_ref().is_some_and(|it| it.is_already_exists()) => Ok(IgnoredAny),
                created => created,
            }
        };
        self.repeat(attempt).await.map(drop)
    }

    /// Sends a strategic merge patch, or a plain one to a custom kind, which takes no other.
    pub async fn patch(&self, address: &Address, patch: &Value) -> Result<()> {
        // A manager's entry has its time to the second. Unless that moves, nothing shows who has made this version.
        let before: DynamicObject = self.require(address).await?;
        if before.managed_fields().iter().any(|entry| entry.manager.as_ref() == Some(&self.manager)) {
            sleep(Duration::from_secs(1)).await;
        }
        let path = address.path();
        let attempt = || async {
            match self.write::<IgnoredAny>(Method::PATCH, &path, STRATEGIC_PATCH, patch).await {
                Err(failure) if code(&failure) == Some(415) => {
                    self.write(Method::PATCH, &path, MERGE_PATCH, patch).await
                }
                patched => patched,
            }
        };
        self.repeat(attempt).await.map(drop)
    }

    /// Asks for the deletion, if the object is still the one of this uid. Without a grace period it has its own.
    pub async fn delete(&self, address: &Address, uid: &str, grace_seconds: Option<u32>) -> Result<()> {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"});
        let path = address.path();
        let attempt = || async {
            match self.write(Method::DELETE, &path, JSON, &options).await {
                Err(failure) if matches!(code(&failure), Some(404 | 409)) => Ok(IgnoredAny),
                deleted => deleted,
            }
        };
        self.repeat(attempt).await.map(drop)
    }

    /// What a container of a Pod has printed, on both of its streams.
    pub async fn log(&self, pod: &Address, container: &str, follows: bool) -> Result<Body> {
        let path = format!("{}/log", pod.path());
        let query = [("container", container), ("follow", if follows { "true" } else { "false" })];
        self.repeat(|| self.cluster.api.stream(&path, &query)).await
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: &Value,
    ) -> Result<T, Failure> {
        // Without Strict, a misspelt field would be dropped in silence.
        let query = [("fieldManager", self.manager.as_str()), ("fieldValidation", "Strict")];
        let body = Some((content_type, body.to_string().into()));
        self.cluster.api.answer(&Call { method, path, query: &query, body }).await
    }

    async fn repeat<T, F: Future<Output = Result<T, Failure>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let (started, mut backoff) = (Instant::now(), Backoff::endless());
        let mut has_failed = false;
        loop {
            let failure = match attempt().await {
                Ok(answer) => {
                    lock(&self.obstacle).take_if(|_| has_failed);
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            let patience =
                if code(&failure) == Some(500) { self.patience.min(INTERNAL_ERROR_PATIENCE) } else { self.patience };
            let pause = failure.retry_after.unwrap_or_default();
            let error = explain(failure);
            if !error.is_retryable() || started.elapsed() + pause >= patience {
                return Err(error);
            }
            has_failed = true;
            self.set_obstacle(Some(format!("the API server of {}: {error}", self.cluster.name)));
            sleep(pause).await;
            backoff.pause().await;
        }
    }
}

impl Reader for Session {
    async fn read<T: DeserializeOwned + Send>(&self, path: &str) -> Result<T> {
        self.repeat(|| self.cluster.api.get(path, &[])).await
    }
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn code(failure: &Failure) -> Option<u16> {
    failure.status.as_ref().map(|status| status.code)
}

/// The message stays whole: it may quote a secret, which could not be recognised once it was cut.
pub(super) fn explain(Failure { error, status, .. }: Failure) -> Error {
    let Some(status) = status else { return error };
    let kind = match status.code {
        401 | 403 | 404 | 429 | 500.. => error.kind(),
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, format!("{} ({})", status.message, status.code))
}
