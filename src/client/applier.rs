//! Queues changes to resources, and commits them together.

use std::collections::HashSet;

use reqwest::Method;

use super::Client;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Applied, ApplyRequest, Deletion, Operation};
use crate::api::resource::id::ResourceId;
use crate::error::Result;

/// A queue of changes to resources. Nothing happens until [`run`](Self::run), which commits them as
/// one batch: if any fails, nothing changes.
///
/// ```no_run
/// # async fn example(client: annals::Client, desired: Vec<annals::Resource>) -> annals::Result<()> {
/// let current = client.resources("*", "shop", "app=web").await?;
/// for effect in client.applier().apply_set(&current, desired).run().await?.results {
///     println!("{}: {:?}", effect.id, effect.outcome);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing happens until it is run"]
pub struct Applier {
    client: Client,
    pub(crate) request: ApplyRequest,
}

impl Applier {
    pub(super) fn new(client: Client) -> Self {
        Self { client, request: ApplyRequest::default() }
    }

    /// Merges the resource into the stored one, or creates it. Fields that it leaves out stay, a null
    /// removes one, and a list replaces a list. If it has a [version](Resource::version), that must be
    /// the stored one.
    pub fn apply(self, resource: Resource) -> Self {
        self.queue(Operation::Apply(resource))
    }

    /// Deletes a resource. One that is missing is no error.
    pub fn delete(self, id: &ResourceId) -> Self {
        self.queue(Operation::Delete(Deletion { id: id.clone(), resource_version: None }))
    }

    /// Like [`delete`](Self::delete), but a conflict if it exists at another version than this copy's.
    pub fn delete_unchanged(self, resource: &Resource) -> Self {
        let resource_version = resource.version().map(str::to_owned);
        self.queue(Operation::Delete(Deletion { id: resource.id().clone(), resource_version }))
    }

    /// Deletes those of `current` that are not desired, provided that they are unchanged, and applies
    /// all of `desired`.
    pub fn apply_set<'a>(
        self,
        current: impl IntoIterator<Item = &'a Resource>,
        desired: impl IntoIterator<Item = Resource>,
    ) -> Self {
        let desired = Vec::from_iter(desired);
        let wanted: HashSet<_> = desired.iter().map(Resource::id).collect();
        let pruned = current.into_iter().filter(|it| !wanted.contains(it.id())).fold(self, Self::delete_unchanged);
        desired.into_iter().fold(pruned, Self::apply)
    }

    /// If an operation fails, those before it stay. [`run`](Self::run) then succeeds, and its
    /// [`failure`](Applied::failure) says why it stopped.
    pub fn no_rollback(mut self) -> Self {
        self.request.no_rollback = true;
        self
    }

    /// Has [`run`](Self::run) say what it would do, and change nothing.
    pub fn dry_run(mut self) -> Self {
        self.request.dry_run = true;
        self
    }

    /// Commits the queue. An error's [`operation`](crate::Error::operation) says which one failed.
    ///
    /// It tries once. After a [retryable](crate::Error::is_retryable) error the batch may be committed
    /// nonetheless; running it again is harmless, and a conflict if it names versions.
    pub async fn run(&self) -> Result<Applied> {
        self.client.ask(self.client.request(Method::POST, "apply").json(&self.request)).await
    }

    pub(crate) fn queue(mut self, operation: Operation) -> Self {
        self.request.operations.push(operation);
        self
    }
}
