//! The requests behind `annals get`, `history`, `describe` and `sql`. Programs use the routes themselves.

use std::time::Duration;

use reqwest::Method;
use serde::de::DeserializeOwned;

use super::Client;
use crate::api::description::Description;
use crate::api::state::{History, Selector, State};
use crate::api::table::{Question, Table};
use crate::error::Result;

/// The server has the time limit, which its operator may have raised.
const SQL_TIMEOUT: Duration = Duration::from_hours(24);

/// Parameters beside the selector. Those without a value are left out.
type More<'a> = &'a [(&'a str, Option<String>)];

impl Client {
    pub(crate) async fn state(&self, selector: &Selector, more: More<'_>) -> Result<State> {
        self.objects("state", selector, more).await
    }

    pub(crate) async fn history(&self, selector: &Selector, more: More<'_>) -> Result<History> {
        self.objects("history", selector, more).await
    }

    pub(crate) async fn description(&self, selector: &Selector) -> Result<Description> {
        self.objects("describe", selector, &[]).await
    }

    pub(crate) async fn sql(&self, question: &Question) -> Result<Table> {
        self.json(self.send(self.request(Method::POST, "sql").json(question).timeout(SQL_TIMEOUT)).await?).await
    }

    async fn objects<T: DeserializeOwned>(&self, route: &str, selector: &Selector, more: More<'_>) -> Result<T> {
        self.ask(self.request(Method::GET, route).query(&selector.to_parameters()).query(more)).await
    }
}
