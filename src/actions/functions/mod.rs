//! What each function does. No error quotes an argument, which may have been rendered from a Secret.

mod exec;
mod files;
mod history;
mod wait;

use std::sync::{Arc, Mutex};

pub use self::exec::exec_is_off;
use super::Engine;
use super::context::Target;
use super::kanister::action_set::Output;
use super::kanister::call::Call;
use crate::api::resource::id::ResourceId;
use crate::archive::location::Location;
use crate::archive::meter::Meter;
use crate::error::{Error, Result};
use crate::log::lease::Term;

/// One attempt at one phase.
pub struct Work {
    pub engine: Arc<Engine>,
    pub term: Term,
    pub run: ResourceId,
    pub target: Target,
    pub meter: Arc<Meter>,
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
        }
    }

    pub fn output(&self) -> Output {
        self.output.lock().map(|output| output.clone()).unwrap_or_default()
    }

    fn put(&self, key: &str, value: impl ToString) {
        _ = self.output.lock().map(|mut output| output.insert(key.to_owned(), value.to_string()));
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
