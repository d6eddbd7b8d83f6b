//! Deletes the old values of Secrets once retention has taken the versions that had them.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::KIND_PREFIX;
use super::secret::VALUE_KIND;
use crate::api::resource::id::SECRET;
use crate::error::Result;
use crate::event::batch::Cursor;
use crate::leader::chore::Chore;
use crate::log::Log;

/// Between looks at the floor, while the log grows.
const PAUSE: Duration = Duration::from_secs(1);

/// Makes the leader's chore that deletes those values: once at its start, and then after each prune.
pub fn value_expiry(log: Log) -> Box<dyn Chore> {
    Box::new(ValueExpiry { seen: log.head(), log, floor: 0 })
}

struct ValueExpiry {
    log: Log,
    /// The head before the last round. A prune is an event, and so moves it.
    seen: Cursor,
    /// The floor for which the work is done.
    floor: u64,
}

impl Chore for ValueExpiry {
    fn name(&self) -> String {
        "secret-values".to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        async {
            self.seen = self.log.head();
            let floor = self.log.bounds().await?.floor;
            if floor != self.floor {
                self.log.delete_unused_values(VALUE_KIND, &format!("{KIND_PREFIX}{SECRET}")).await?;
                self.floor = floor;
            }
            Ok(())
        }
        .boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async {
            tokio::time::sleep(PAUSE).await;
            self.log.head_moved(self.seen).await;
        }
        .boxed()
    }
}
