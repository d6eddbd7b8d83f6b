//! The requests behind `annals source`. A source's name needs no escaping.

use reqwest::Method;

use super::{ANSWER_TIMEOUT, Client};
use crate::error::Result;

impl Client {
    pub(crate) async fn retire(&self, source: &str) -> Result<()> {
        self.send(self.request(Method::PUT, &retirement_route(source)).timeout(ANSWER_TIMEOUT)).await.map(drop)
    }

    pub(crate) async fn reinstate(&self, source: &str) -> Result<()> {
        self.delete(&retirement_route(source), &[]).await
    }
}

fn retirement_route(source: &str) -> String {
    format!("sources/{source}/retirement")
}
