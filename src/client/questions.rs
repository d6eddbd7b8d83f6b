//! The requests behind the commands that ask questions, such as `annals get`. Programs use the routes themselves.

use std::time::Duration;

use reqwest::Method;
use serde::de::DeserializeOwned;

use super::Client;
use crate::Query;
use crate::api::alert::Trial;
use crate::api::changes::{Changes, Differences};
use crate::api::description::Description;
use crate::api::incident::{Problems, Why};
use crate::api::problem::Problem;
use crate::api::recovery::Recovery;
use crate::api::resource::Resource;
use crate::api::state::{History, Moment, Selector, State};
use crate::api::table::{Question, Table};
use crate::error::Result;
use crate::event::batch::Batch;

/// For questions whose time only the server limits, or the length of history.
const LONG_TIMEOUT: Duration = Duration::from_hours(24);

/// Parameters beside the selector. Those without a value are left out.
type More<'a> = &'a [(&'a str, Option<String>)];

impl Client {
    pub(crate) async fn state(&self, selector: &Selector, more: More<'_>) -> Result<State> {
        self.objects("state", selector, more).await
    }

    pub(crate) async fn history(&self, selector: &Selector, more: More<'_>) -> Result<History> {
        self.objects("history", selector, more).await
    }

    pub(crate) async fn description(&self, selector: &Selector, at: Option<Moment>) -> Result<Description> {
        self.objects("describe", selector, &[("at", at.map(|it| it.to_string()))]).await
    }

    pub(crate) async fn recovery(&self, selector: &Selector, more: More<'_>) -> Result<Recovery> {
        self.objects("recover", selector, more).await
    }

    /// The address of Kubernetes's API for a source and a moment, once that has answered. It holds no login.
    pub(crate) async fn kubernetes_url(&self, source: &str, moment: &str) -> Result<String> {
        #[derive(serde::Deserialize)]
        struct Status {
            message: String,
        }
        let route = format!("kubernetes/{source}/{moment}");
        let request = self.request(Method::GET, &format!("{route}/version")).timeout(super::ANSWER_TIMEOUT);
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        if !response.status().is_success() {
            let status = response.status().as_u16();
            return Err(Problem::from_status(status, self.json::<Status>(response).await?.message).into());
        }
        Ok(format!("{}{}/v1/{route}", self.origin(), self.address.path().trim_end_matches('/')))
    }

    pub(crate) async fn why(&self, selector: &Selector, more: More<'_>) -> Result<Why> {
        self.objects("why", selector, more).await
    }

    pub(crate) async fn changes(&self, query: &Query, more: More<'_>) -> Result<Changes> {
        self.filtered("changes", query, more).await
    }

    pub(crate) async fn problems(&self, query: &Query, more: More<'_>) -> Result<Problems> {
        self.filtered("problems", query, more).await
    }

    pub(crate) async fn differences(&self, query: &Query, more: More<'_>) -> Result<Differences> {
        self.filtered("diff", query, more).await
    }

    async fn filtered<T: DeserializeOwned>(&self, route: &str, query: &Query, more: More<'_>) -> Result<T> {
        self.ask(self.request(Method::GET, route).query(&query.to_parameters()).query(more)).await
    }

    /// The newest batches that match, newest first: at most `limit`, and fewer if they fill a page before that.
    pub(crate) async fn newest(&self, query: &Query, limit: usize) -> Result<Vec<Batch>> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Page {
            batches: Vec<Batch>,
            next: u64,
            more: bool,
        }
        let mut paging = vec![("order", "desc".to_owned()), ("limit", limit.to_string())];
        loop {
            let request = self.request(Method::GET, "events").query(&query.to_parameters()).query(&paging);
            let Page { batches, next, more } = self.ask(request).await?;
            if !batches.is_empty() || !more {
                return Ok(batches);
            }
            paging.truncate(2);
            paging.push(("before", next.to_string()));
        }
    }

    pub(crate) async fn sql(&self, question: &Question) -> Result<Table> {
        self.json(self.send(self.request(Method::POST, "sql").json(question).timeout(LONG_TIMEOUT)).await?).await
    }

    pub(crate) async fn test_alert(&self, alert: &Resource, period: More<'_>) -> Result<Trial> {
        let request = self.request(Method::POST, "alerts/test").query(period).json(alert);
        self.json(self.send(request.timeout(LONG_TIMEOUT)).await?).await
    }

    async fn objects<T: DeserializeOwned>(&self, route: &str, selector: &Selector, more: More<'_>) -> Result<T> {
        self.ask(self.request(Method::GET, route).query(&selector.to_parameters()).query(more)).await
    }
}
