//! Finds where the API server keeps a kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};

use super::api::Api;
use crate::error::{Error, ErrorKind, Result};
use crate::kubernetes::record::Type;
use crate::kubernetes::{group, is_event};

/// All objects of one kind, in every namespace.
pub struct Collection {
    pub of: Type,
    pub path: String,
}

impl Collection {
    /// The same however the kind was spelt, and whichever version the cluster prefers.
    pub fn name(&self) -> String {
        format!("{}.{}", self.of.kind, group(&self.of.api_version)).trim_end_matches('.').to_owned()
    }

    pub fn holds_events(&self) -> bool {
        is_event(&self.of.api_version, &self.of.kind)
    }
}

/// Without a group, a core kind comes first, and then the groups in the cluster's own order.
pub async fn find(api: &Api<'_>, wanted: &str) -> Result<Collection> {
    let (name, group) = wanted.split_once('.').map_or((wanted, None), |(name, group)| (name, Some(group)));
    if group.is_none()
        && let Some(found) = search(api, "/api", "v1", name).await?
    {
        return Ok(found);
    }
    let mut failure = Error::new(ErrorKind::NotFound, "the cluster has no such kind that can be watched");
    let groups = api.get::<APIGroupList>("/apis", &[]).await?.groups;
    for found in groups.iter().filter(|found| group.is_none_or(|group| group == found.name)) {
        let others = found.versions.iter().filter(|version| Some(*version) != found.preferred_version.as_ref());
        for version in found.preferred_version.iter().chain(others) {
            match search(api, "/apis", &version.group_version, name).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {}
                // One extension that is down must not hide the others' kinds.
                Err(error) => failure = error.about(&version.group_version),
            }
        }
    }
    Err(failure)
}

async fn search(api: &Api<'_>, root: &str, api_version: &str, name: &str) -> Result<Option<Collection>> {
    let is_it = |it: &APIResource| {
        let can_be_watched = !it.name.contains('/') && it.verbs.iter().any(|verb| verb == "watch");
        can_be_watched && [&it.kind, &it.name].iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    let served = api.get::<APIResourceList>(&format!("{root}/{api_version}"), &[]).await?.resources;
    Ok(served.into_iter().find(is_it).map(|APIResource { kind, name, .. }| Collection {
        of: Type { api_version: api_version.to_owned(), kind },
        path: format!("{root}/{api_version}/{name}"),
    }))
}
