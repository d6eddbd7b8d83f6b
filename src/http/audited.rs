//! Describes reads and refusals for the [log of them](crate::acl::access_log).
//!
//! It takes from a request only what cannot be a secret or a part of a payload. So no header but the user agent, no
//! body, and only the values of the parameters that are known to hold names.

use std::net::IpAddr;

use axum::extract::{MatchedPath, Request};
use axum::http::header::USER_AGENT;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;

use super::App;
use crate::acl::access_log::{Access, Kind, Who};
use crate::event::text::shorten;
use crate::filter::query::switch;

const NAMING: &str = "topic type namespace source region key kind name family prefix at since until from to around \
                      until_index epoch labels labelSelector actor reveal follow watch deleted before_deletion";
/// Those by which a reader goes on, or waits.
const STARTING: &str = "after before index next continue after_hash resourceVersion wait timeout timeoutSeconds step";
/// The routes that read although their method is POST.
const READING: [&str; 4] = [SQL, "/v1/consumers/{name}/fetch", "/v1/erasures", "/v1/alerts/test"];
const SQL: &str = "/v1/sql";
/// Each command asks for this first, and it shows no event.
const STATUS: &str = "/v1/status";
const TEXT_CHARACTERS: usize = 1000;
const AGENT_CHARACTERS: usize = 200;

/// Rides on the answer to a query. All from its first quotation mark to its last is left out, and so are its literals.
#[derive(Clone)]
pub struct Statement(String);

impl Statement {
    pub fn of(sql: &str) -> Self {
        let is_quote =
            |(at, mark): &(usize, &str)| *mark == "'" || !sql[at + 1..].starts_with(|it: char| it.is_ascii_digit());
        let mut quotes = sql.match_indices(['\'', '$']).filter(is_quote).map(|(at, _)| at);
        let text = match (quotes.next(), quotes.next_back()) {
            (None, _) => sql.to_owned(),
            (Some(first), last) => format!("{}'…'{}", &sql[..first], last.map_or("", |last| &sql[last + 1..])),
        };
        Self(shorten(&text, TEXT_CHARACTERS).into_owned())
    }
}

/// What is kept of a request until it is answered.
pub struct Asked {
    method: Method,
    uri: Uri,
    route: Option<MatchedPath>,
    agent: Option<HeaderValue>,
}

impl Asked {
    pub fn of(request: &Request) -> Self {
        Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            route: request.extensions().get().cloned(),
            agent: request.headers().get(USER_AGENT).cloned(),
        }
    }

    /// Returns the entry and the parameters that say where it started, unless it is neither a read nor a refusal.
    pub fn describe(self, app: &App, peer: IpAddr, response: &mut Response) -> Option<(Access, String)> {
        let (route, status) = (self.route.as_ref().map_or("", MatchedPath::as_str), response.status());
        let parameters = || url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        let says = |name: &str, wanted| parameters().any(|(own, value)| own == name && switch(&value) == Ok(wanted));
        let kind = match route {
            _ if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Kind::Refusal,
            _ if matches!(route, "" | STATUS) || app.is_public(route) => return None,
            _ if !self.method.is_safe() && !READING.contains(&route) => return None,
            SQL => Kind::Query,
            _ if says("reveal", true) => Kind::Reveal,
            _ if says("watch", true) || route == "/v1/event/stream" && !says("follow", false) => Kind::Tail,
            _ => Kind::Read,
        };
        let (mut query, mut start) = (Vec::new(), Vec::new());
        for (name, value) in parameters() {
            let is_among = |names: &str| names.split_whitespace().any(|known| known == name);
            match () {
                () if is_among(STARTING) => start.push(format!("{name}={value}")),
                () if is_among(NAMING) => query.push(format!("{name}={value}")),
                () => query.push(format!("{name:.30}=…")),
            }
        }
        // A token's secret is easily given in the place of its accessor.
        let is_safe = !route.is_empty() && (status.is_success() || !route.starts_with("/v1/acl/token/"));
        let agent = self.agent.as_ref().map(|agent| String::from_utf8_lossy(agent.as_bytes())).unwrap_or_default();
        let short = |text: &str| shorten(text, TEXT_CHARACTERS).into_owned();
        let access = Access {
            kind,
            who: response.extensions_mut().remove::<Who>().unwrap_or_default(),
            address: peer.to_canonical().to_string(),
            agent: shorten(&agent, AGENT_CHARACTERS).into_owned(),
            method: shorten(self.method.as_str(), AGENT_CHARACTERS).into_owned(),
            path: short(if is_safe { self.uri.path() } else { route }),
            query: short(&query.join("&")),
            sql: response.extensions_mut().remove().map(|Statement(sql)| sql).unwrap_or_default(),
            status: status.as_u16(),
        };
        Some((access, short(&start.join("&"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_keeps_none_of_its_literals() {
        for (sql, kept) in [
            ("SELECT 1 WHERE a = $1", "SELECT 1 WHERE a = $1"),
            (r"SELECT E'a\'b', 'c''d' FROM t", "SELECT E'…' FROM t"),
            ("SELECT $x$ a $x$, $2", "SELECT '…', $2"),
            ("SELECT 'unclosed", "SELECT '…'"),
        ] {
            assert_eq!(Statement::of(sql).0, kept);
        }
    }
}
