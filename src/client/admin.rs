//! The requests behind `annals acl`, `operator`, `snapshot`, `checkpoint` and `profile`. Programs use Nomad's own
//! clients for most.

use reqwest::{Body, Method, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ANSWER_TIMEOUT, Client};
use crate::api::operator::Health;
use crate::api::profile::ProfileCheck;
use crate::api::resource::id::ResourceId;
use crate::api::snapshot::Restored;
use crate::error::Result;
use crate::event::checkpoint::Checkpoint;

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

    pub(crate) async fn sign_checkpoint(&self) -> Result<Checkpoint> {
        self.ask(self.request(Method::POST, "checkpoints")).await
    }

    pub(crate) async fn take_snapshot(&self) -> Result<Response> {
        self.send(self.request(Method::GET, "operator/snapshot")).await
    }

    pub(crate) async fn restore_snapshot(&self, snapshot: Body) -> Result<Restored> {
        self.json(self.send(self.request(Method::PUT, "operator/snapshot").body(snapshot)).await?).await
    }
}
