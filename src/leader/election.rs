//! The loop in which a server competes for the [lease](crate::log::lease), and works while it holds it.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::log::Log;
use crate::log::lease::{Lease, Term};
use crate::log::metrics::Counted;

/// How long a leader that is frozen or cut off keeps the others waiting.
const LIFETIME: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// How often a server that does not lead tries to take the lease.
const CANDIDACY_INTERVAL: Duration = Duration::from_millis(500);

/// Runs `work` whenever this server leads, until `stop`. The work must end when its token is
/// cancelled, which it is at `stop` and when the lease is lost. `outvoted` is called whenever
/// another server is found to lead.
pub async fn lead<F: Future<Output = ()>>(
    log: &Log,
    holder: Uuid,
    stop: &CancellationToken,
    outvoted: impl Fn(),
    work: impl Fn(Term, CancellationToken) -> F,
) {
    let mut lease = log.lease(holder);
    while let Some(term) = stop.run_until_cancelled(acquire(&mut lease, &outvoted)).await {
        tracing::info!(term = term.number(), "this server leads");
        let _leading = Counted::new(&log.metrics().leader);
        let ending = stop.child_token();
        let working = async {
            // What the last leader has in flight must be in the log before the work reads it.
            if ending.run_until_cancelled(fence(log)).await.is_some() {
                work(term, ending.clone()).await;
            }
        };
        let mut working = std::pin::pin!(working);
        tokio::select! {
            () = &mut working => drop(lease.extend(term, Duration::ZERO).await),
            () = keep(&mut lease, term) => {
                tracing::warn!(term = term.number(), "another server has taken the lease");
                ending.cancel();
                working.await;
            }
        }
    }
}

async fn acquire(lease: &mut Lease<'_>, outvoted: impl Fn()) -> Term {
    loop {
        match lease.try_acquire(LIFETIME).await {
            Ok(Some(term)) => return term,
            Ok(None) => {
                outvoted();
                sleep(CANDIDACY_INTERVAL).await;
            }
            // If Postgres was away, the leader may have frames in memory: let it come back first.
            Err(_) => {
                while lease.reconnect().await.is_err() {
                    sleep(CANDIDACY_INTERVAL).await;
                }
                sleep(2 * RENEWAL_INTERVAL).await;
            }
        }
    }
}

/// Renews the lease. Returns only once another server is known to hold it.
async fn keep(lease: &mut Lease<'_>, term: Term) {
    loop {
        sleep(RENEWAL_INTERVAL).await;
        if lease.extend(term, LIFETIME).await == Ok(false) {
            return;
        }
    }
}

async fn fence(log: &Log) {
    while let Err(error) = log.outwait_earlier_terms().await {
        tracing::debug!(%error, "waiting for the last leader's writes");
        sleep(CANDIDACY_INTERVAL).await;
    }
}
