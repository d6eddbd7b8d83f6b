//! The Schedules and runs that the leader cannot go on with. Each is only noted here, so that it holds up no other,
//! and a chore of its own fails for as long as there is one. That puts them in `annals status` and the metrics.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result};
use crate::leader::chore::Chore;

#[derive(Clone, Default)]
pub struct Faults(watch::Sender<BTreeMap<ResourceId, Error>>);

impl Faults {
    /// Notes how the last attempt at a Schedule or a run has ended.
    pub fn note(&self, id: &ResourceId, error: Option<&Error>) {
        self.0.send_if_modified(|all| {
            let Some(error) = error else { return all.remove(id).is_some() };
            let is_new = all.insert(id.clone(), error.clone()).is_none();
            if is_new {
                tracing::warn!(resource = %id, %error, "cannot go on with it; trying again");
            }
            is_new
        });
    }

    pub fn any(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    /// Forgets those that are gone or over.
    pub fn retain(&self, is_wanted: impl Fn(&ResourceId) -> bool) {
        self.0.send_if_modified(|all| all.extract_if(.., |id, _| !is_wanted(id)).count() > 0);
    }
}

impl Chore for Faults {
    fn name(&self) -> String {
        "run-faults".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        let all = self.0.borrow();
        let result = match all.first_key_value() {
            None => Ok(()),
            Some((id, error)) if all.len() == 1 => Err(error.clone().about(id)),
            Some((id, error)) => Err(error.clone().about(format_args!("{id}, and {} more", all.len() - 1))),
        };
        std::future::ready(result).boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async { _ = self.0.subscribe().wait_for(|all| !all.is_empty()).await }.boxed()
    }
}
