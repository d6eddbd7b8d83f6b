//! The requests behind `annals acl`, `operator`, `snapshot`, `checkpoint`, `erase` and `profile`. Programs use Nomad's own
//! clients for most.

use reqwest::{Body, Method, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ANSWER_TIMEOUT, Client};
use crate::api::delivery::SinkTrial;
use crate::api::erasure::ErasureStep;
use crate::api::operator::Health;
use crate::api::profile::ProfileCheck;
use crate::api::resource::id::ResourceId;
use crate::api::snapshot::Restored;
use crate::error::Result;
use crate::event::checkpoint::Checkpoint;
use crate::filter::query::Query;

impl Client {
    pub(crate) async fn get<T: DeserializeOwned>(&self, route: &str, query: &[(&str, Option<u64>)]) -> Result<T> {
        self.ask(self.request(Method::GET, route).query(query)).await
    }

    /// An empty answer is null.
    pub(crate) async fn put<T: DeserializeOwned>(
        &self,
        route: &str,
        cas: Option<u64>,
        body: &impl Serialize,
    ) -> Result<T> {
        let request = self.request(Method::PUT, route).query(&[("cas", cas)]).json(body);
        let answer = self.body(self.send(request.timeout(ANSWER_TIMEOUT)).await?).await?;
        self.parse(if answer.is_empty() { b"null" } else { &answer })
    }

    pub(crate) async fn delete(&self, route: &str, query: &[(&str, &str)]) -> Result<()> {
        self.send(self.request(Method::DELETE, route).query(query).timeout(ANSWER_TIMEOUT)).await.map(drop)
    }

    /// Servers that are unhealthy are an answer too, although it comes as a 429.
    pub(crate) async fn servers(&self) -> Result<Health> {
        let request = self.request(Method::GET, "operator/autopilot/health").timeout(ANSWER_TIMEOUT);
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        self.json(if response.status() == 429 { response } else { self.accept(response).await? }).await
    }

    pub(crate) async fn check_profile(&self, id: &ResourceId) -> Result<ProfileCheck> {
        let route = format!("profiles/{}/{}/check", id.namespace(), id.name());
        self.json(self.send(self.request(Method::POST, &route)).await?).await
    }

    pub(crate) async fn test_sink(&self, id: &ResourceId) -> Result<SinkTrial> {
        let route = format!("sinks/{}/{}/test", id.namespace(), id.name());
        self.json(self.send(self.request(Method::POST, &route)).await?).await
    }

    pub(crate) async fn sign_checkpoint(&self) -> Result<Checkpoint> {
        self.ask(self.request(Method::POST, "checkpoints")).await
    }

    /// Without a reason, it is a dry run.
    pub(crate) async fn erase(&self, query: &Query, reason: Option<&str>, next: u64) -> Result<ErasureStep> {
        let request = self.request(Method::POST, "erasures").query(&query.to_parameters()).query(&[("next", next)]);
        self.ask(request.query(&[reason.map_or(("dry_run", "true"), |reason| ("reason", reason))])).await
    }

    pub(crate) async fn take_snapshot(&self) -> Result<Response> {
        self.send(self.request(Method::GET, "operator/snapshot")).await
    }

    pub(crate) async fn restore_snapshot(&self, snapshot: Body) -> Result<Restored> {
        self.json(self.send(self.request(Method::PUT, "operator/snapshot").body(snapshot)).await?).await
    }
}
