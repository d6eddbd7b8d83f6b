//! The requests behind `annals view`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::Client;
use crate::api::views::{ProjectionStatus, Rebuild};
use crate::error::Result;

impl Client {
    pub(crate) async fn views(&self) -> Result<Vec<ProjectionStatus>> {
        self.get("views", &[]).await
    }

    pub(crate) async fn rebuild(&self, name: &str, force: bool) -> Result<Rebuild> {
        self.ask(self.request(Method::POST, &rebuild_route(name)).query(&[("force", force)])).await
    }

    pub(crate) async fn cancel_rebuild(&self, name: &str) -> Result<()> {
        self.delete(&rebuild_route(name), &[]).await
    }
}

fn rebuild_route(name: &str) -> String {
    format!("views/{}/rebuild", utf8_percent_encode(name, NON_ALPHANUMERIC))
}
