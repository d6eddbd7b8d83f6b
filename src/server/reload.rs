//! What can be changed in a server that runs.

use tokio::sync::watch;

use crate::error::Result;
use crate::leader::recorder::Recorders;
use crate::log::Log;

#[derive(Clone)]
pub struct Controls {
    pub(super) log: Log,
    pub(super) recorders: watch::Sender<Recorders>,
}

impl Controls {
    /// Has the server record these clusters whenever it leads. After an error, it goes on with those that it had.
    pub async fn set_recorders(&self, recorders: Recorders) -> Result<()> {
        let sources = self.log.sources().await?;
        let mut to_register = Vec::from_iter(&recorders);
        // A name that is taken must be refused before any source is made.
        to_register.sort_by_key(|recorder| sources.iter().all(|source| source.name != recorder.name()));
        for recorder in to_register {
            self.log.register(recorder.name(), recorder.kind()).await?;
        }
        self.recorders.send_replace(recorders);
        Ok(())
    }

    pub async fn set_default_source(&self, name: &str) -> Result<()> {
        set_default_source(&self.log, name).await
    }
}

pub(super) async fn set_default_source(log: &Log, name: &str) -> Result<()> {
    if log.retired_sources().await?.iter().any(|retired| retired == name) {
        tracing::warn!("--default-source is ignored: {name} is retired. Run `annals source reinstate {name}`");
        return Ok(());
    }
    log.set_default_source(name).await
}
