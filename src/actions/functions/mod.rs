//! What each function does. No error of the local ones quotes an argument, which may have been rendered from a Secret.

mod exec;
mod files;
mod history;
mod kube;
mod output;
mod wait;

use std::sync::{Arc, Mutex};

pub use self::kube::no_cluster;
use super::Engine;
use super::context::Target;
use super::kanister::action_set::Output;
use super::kanister::call::Call;
use super::pods::Mark;
use super::run::{Record, Slot, retry_transient};
use crate::api::resource::id::ResourceId;
use crate::archive::location::Location;
use crate::archive::meter::Meter;
use crate::error::{Error, Result};
use crate::kubernetes::control::Session;
use crate::log::lease::Term;

/// One attempt at one phase.
pub struct Work {
    pub engine: Arc<Engine>,
    pub term: Term,
    pub run: ResourceId,
    pub target: Target,
    pub meter: Arc<Meter>,
    /// If the run names a cluster.
    pub session: Option<Session>,
    pub mark: Mark,
    /// Where its status is.
    pub place: (Arc<Record>, Slot),
    /// Whether an earlier leader has begun it.
    pub is_repeated: bool,
    /// It starts as what an earlier attempt has [saved](Self::save_output).
    pub output: Mutex<Output>,
}

impl Work {
    pub async fn call(self: Arc<Self>, call: Call) -> Result<()> {
        match call {
            Call::Snapshot { path } => self.snapshot(&path).await,
            Call::Restore { path } => self.restore(&path).await,
            Call::Export(export) => self.export(export).await,
            Call::Verify { path } if path.is_empty() => self.verify_log().await,
            Call::Verify { path } => self.verify_snapshot(&path).await,
            Call::LocationDelete { artifact } => self.delete(&artifact).await,
            Call::Archive(cut) => self.archive(&cut).await,
            Call::Prune(cut) => self.prune(&cut).await,
            Call::Wait(wait) => self.wait(&wait).await,
            Call::Exec(exec) => self.exec(&exec).await,
            Call::Kube(call) => self.call_on_cluster(*call).await,
        }
    }

    pub fn output(&self) -> Output {
        self.output.lock().map(|output| output.clone()).unwrap_or_default()
    }

    fn put(&self, key: &str, value: impl ToString) {
        _ = self.output.lock().map(|mut output| output.insert(key.to_owned(), value.to_string()));
    }

    /// Stores the output so far, for a next leader that could not work it out again.
    async fn save_output(&self) {
        let (record, slot) = &self.place;
        record.update(|status| slot.of(status).into_iter().for_each(|phase| phase.output = self.output())).await;
    }

    async fn log_id(&self) -> Result<String> {
        Ok(retry_transient(|| self.engine.log.status()).await?.log_id)
    }

    async fn location(&self) -> Result<Location> {
        self.engine.profiles.open(self.target.profile.as_ref().ok_or_else(no_profile)?).await
    }
}

pub fn no_profile() -> Error {
    Error::invalid("it needs the action to have a profile")
}

/// Reads an argument, unless it is empty.
fn argument<T, E>(name: &str, text: &str, like: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
    let given = Some(text.trim()).filter(|text| !text.is_empty());
    given.map(parse).transpose().map_err(|_| Error::invalid(format!("{name}: must be {like}")))
}
