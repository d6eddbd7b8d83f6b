//! Reading resources. An [`Applier`] writes them.

use futures_util::{Stream, TryStreamExt, future};
use reqwest::Method;
use serde::Serialize;

use super::{Applier, Client};
use crate::api::description::Description;
use crate::api::resource::Resource;
use crate::api::resource::apply::Listing;
use crate::api::resource::id::ResourceId;
use crate::api::resource::revision::Revision;
use crate::api::state::{Moment, Selector};
use crate::error::{Error, Result};

/// The Secrets that these give have markers in place of their values, until [`reveal`](Self::reveal).
impl Client {
    /// An empty queue of changes to resources.
    pub fn applier(&self) -> Applier {
        Applier::new(self.clone())
    }

    /// The resource as it is now, if it exists.
    pub async fn resource(&self, id: &ResourceId) -> Result<Option<Resource>> {
        Ok(self.listing_of(id, false).await?.items.pop())
    }

    /// The resource as it was, if it existed then.
    pub async fn resource_at(&self, id: &ResourceId, moment: Moment) -> Result<Option<Resource>> {
        let state = self.state(&Selector::of_resource(id), &[("at", Some(moment.to_string()))]).await?;
        state.objects.first().map(|found| found.object.parse()).transpose()
    }

    /// The resources of a kind and a namespace, either of which may be `*`, that match a label
    /// selector such as `app=web,tier!=db`. An empty selector matches all.
    pub async fn resources(&self, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Resource>> {
        let (mut all, mut next) = (Vec::new(), None);
        loop {
            let query = [
                ("kind", Some(kind)),
                ("namespace", Some(namespace)),
                ("labels", Some(labels)),
                ("next", next.as_deref()),
            ];
            let page = self.listing(&query).await?;
            all.extend(page.items);
            next = page.next;
            if next.is_none() {
                return Ok(all);
            }
        }
    }

    /// Every change of a resource so far, oldest first.
    pub fn resource_history(&self, id: &ResourceId) -> impl Stream<Item = Result<Revision>> + Send + Unpin + use<> {
        let id = id.clone();
        self.replay(Revision::query(&id)).try_filter_map(move |batch| future::ready(Revision::in_batch(&batch, &id)))
    }

    /// A resource with its computed status and its events. It is an error if it has never existed.
    pub async fn describe(&self, id: &ResourceId) -> Result<Description> {
        self.description(&Selector::of_resource(id), None).await
    }

    /// This version of a Secret with its values, which takes the capability `read-secret`. Any other
    /// kind comes back as it is.
    pub async fn reveal(&self, resource: Resource) -> Result<Resource> {
        let id = resource.id();
        if !id.is_secret() {
            return Ok(resource);
        }
        let unversioned = || Error::invalid("only a version from the server can be revealed").about(id);
        let query = [("version", resource.version().ok_or_else(unversioned)?), ("reveal", "true")];
        let request = self.request(Method::GET, &format!("resources/{}/{}/{}", id.namespace(), id.kind(), id.name()));
        self.ask(request.query(&query)).await
    }

    /// A page of at most this one resource, which also says as of when.
    pub(super) async fn listing_of(&self, id: &ResourceId, reveal: bool) -> Result<Listing> {
        let reveal = if reveal { "true" } else { "false" };
        self.listing(&[("kind", id.kind()), ("namespace", id.namespace()), ("name", id.name()), ("reveal", reveal)])
            .await
    }

    async fn listing(&self, query: &impl Serialize) -> Result<Listing> {
        self.ask(self.request(Method::GET, "resources").query(query)).await
    }
}
