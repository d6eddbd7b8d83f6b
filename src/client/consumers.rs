//! The requests behind `annals consumer` and `tail --consumer`. Programs use the routes themselves.

use reqwest::Method;
use serde::Deserialize;

use super::Client;
use crate::api::delivery::ConsumerStatus;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::filter::query::Query;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Fetched {
    pub batches: Vec<Batch>,
    pub next: u64,
}

impl Client {
    pub(crate) async fn set_consumer(&self, name: &str, query: &Query, hold: Option<bool>) -> Result<ConsumerStatus> {
        let request = self.request(Method::PUT, &format!("consumers/{name}")).query(&query.to_parameters());
        self.ask(request.query(&[("hold_retention", hold)])).await
    }

    pub(crate) async fn rewind_consumer(&self, name: &str, start: &Query) -> Result<ConsumerStatus> {
        self.ask(self.request(Method::POST, &format!("consumers/{name}/rewind")).query(&start.to_parameters())).await
    }

    pub(crate) async fn fetch(&self, name: &str, parameters: &[(&str, &str)]) -> Result<Fetched> {
        self.ask(self.request(Method::POST, &format!("consumers/{name}/fetch")).query(parameters)).await
    }

    pub(crate) async fn acknowledge(&self, name: &str, parameters: &[(&str, &str)]) -> Result<ConsumerStatus> {
        self.ask(self.request(Method::POST, &format!("consumers/{name}/ack")).query(parameters)).await
    }
}
