//! The tasks that a server cannot do without: the writer, the feed and the lease.
//!
//! Each runs on a thread of its own, where no request can delay it. If one panics, the server stops.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::{oneshot, watch};

use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Vitals {
    /// The first death.
    death: watch::Sender<Option<Error>>,
}

impl Vitals {
    /// Starts the work at once. Returns a future that ends when the work has, and that stops it if it is dropped.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        work: F,
    ) -> Result<impl Future<Output = ()> + use<F>> {
        let (mut running, ended) = oneshot::channel::<()>();
        let death = self.death.clone();
        let run = move |runtime: tokio::runtime::Runtime| {
            let work = async {
                tokio::select! {
                    () = work => {}
                    () = running.closed() => {}
                }
            };
            if catch_unwind(AssertUnwindSafe(|| runtime.block_on(work))).is_err() {
                let error = Error::unavailable(format!("the server's {name} has panicked, so the server stops"));
                death.send_modify(|first| _ = first.get_or_insert(error));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let thread = runtime.and_then(|runtime| std::thread::Builder::new().name(name.into()).spawn(|| run(runtime)));
        thread.map_err(|error| Error::internal(format!("cannot start the {name}: {error}")))?;
        Ok(async { _ = ended.await })
    }

    /// Fails if one has died.
    pub fn check(&self) -> Result<()> {
        self.death.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits until one has died.
    pub async fn death(&self) {
        _ = self.death.subscribe().wait_for(Option::is_some).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_a_death_and_an_end_is_none() {
        let vitals = Vitals::default();
        vitals.spawn("feed", async {}).unwrap().await;
        assert_eq!(vitals.check(), Ok(()));
        let _writer = vitals.spawn("writer", async { panic!("a fault") }).unwrap();
        vitals.death().await;
        assert_eq!(vitals.check().unwrap_err().to_string(), "the server's writer has panicked, so the server stops");
    }
}
