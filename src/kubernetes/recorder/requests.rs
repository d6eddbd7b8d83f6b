//! The requests for one kind, which wait when the API server asks them to.

use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::health::{Health, Outcome};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::kubernetes::api::discovery::Reader;
use crate::kubernetes::api::{Api, Failure};

/// After so many failures other than 429, a list is given up, and the cluster's identity is checked again.
const PAGE_ATTEMPTS: usize = 8;

#[derive(Clone, Copy)]
pub struct Requests<'a> {
    pub api: &'a Api,
    pub health: &'a Health<'a>,
    /// The kind as it was configured.
    pub wanted: &'a str,
    /// Absent if the requests are for the kind as a whole.
    pub namespace: Option<&'a str>,
}

impl Reader for Requests<'_> {
    async fn read<T: DeserializeOwned + Send>(&self, path: &str) -> Result<T> {
        self.get(path, &[]).await
    }
}

impl Requests<'_> {
    pub fn report(&self, outcome: Outcome) {
        self.health.report(self.wanted, self.namespace, outcome);
    }

    /// Repeats the request for as long as it is answered with 429.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.repeat(path, query, 1).await
    }

    /// Also repeats it after other passing errors, since the pages before it would have to be read again.
    pub async fn get_later_page<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.repeat(path, query, PAGE_ATTEMPTS).await
    }

    async fn repeat<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)], mut attempts: usize) -> Result<T> {
        let mut backoff = Backoff::endless();
        loop {
            let failure = match self.api.get(path, query).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let error = self.wait_out(failure).await;
            attempts -= usize::from(error.kind() != ErrorKind::Busy);
            if attempts == 0 || !error.is_retryable() {
                return Err(error);
            }
            self.report(Outcome::Failed(error));
            backoff.pause().await;
        }
    }

    /// Returns the error once its `Retry-After` has passed. The status shows it meanwhile.
    pub async fn wait_out(&self, Failure { error, retry_after, .. }: Failure) -> Error {
        if let Some(pause) = retry_after.filter(|_| error.is_retryable()) {
            self.report(Outcome::Failed(error.clone()));
            sleep(pause).await;
        }
        error
    }
}
