//! Builds every HTTP client: the library's, and those for Sinks, Nomad and identity providers.

use std::time::Duration;

use chrono::DateTime;
use reqwest::ClientBuilder;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::redirect::Policy;

use crate::error::{Error, Result, root_cause};
use crate::event::time;

/// A client that names annals as its user agent and follows no redirect, since that could take a
/// token elsewhere. `configure` adds the caller's own timeouts, proxy policy and authorities.
pub fn build(configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<reqwest::Client> {
    // Fails only if the program has chosen a provider already, which is then used.
    _ = crate::tls::provider().install_default();
    let builder = reqwest::Client::builder().user_agent(concat!("annals/", env!("CARGO_PKG_VERSION")));
    let client = configure(builder.redirect(Policy::none())).build();
    client.map_err(|error| Error::invalid(format!("cannot set up TLS: {}", root_cause(&error))))
}

/// The header `Retry-After`, which is in seconds, or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - time::now()).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
