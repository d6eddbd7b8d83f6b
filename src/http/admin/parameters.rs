//! The query parameters of Nomad's routes, read as Nomad reads them.

use std::collections::HashSet;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::error::Result;
use crate::event::{limits, time};
use crate::filter::query::switch;
use crate::http::error::Failure;
use crate::http::parameters::{QueryParameters, parameters};

/// Extracts a route's parameters. One that is unknown or empty is ignored, and of a repeated one the first counts.
pub struct NomadParams<T>(pub T);

/// The same for a handler that checks the caller's rights before it reports a bad parameter.
pub type Deferred<T> = Result<NomadParams<T>, Failure>;

impl<T: QueryParameters, S: Sync> FromRequestParts<S> for NomadParams<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let mut parameters = T::default();
        let mut seen = HashSet::new();
        for (name, value) in url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            if !value.is_empty() && T::names().iter().any(|known| *known == name) && seen.insert(name.clone()) {
                parameters.set(&name, &value)?;
            }
        }
        Ok(Self(parameters))
    }
}

parameters! {
    pub struct Blocking {
        /// Answer only once X-Nomad-Index is past this
        index: u64 = |text| number(text, "Invalid index"),
        /// How long to wait for that at most, such as 30s
        #[param(value_type = Option<String>)]
        wait: Duration = |text| time::parse_duration(text).map_err(|error| error.about("Invalid wait time")),
    }
}

parameters! {
    pub struct Paging {
        /// Only those whose id starts with this
        prefix: String = |text| Ok(text.to_owned()),
        /// All by default
        per_page: u64 = |text| number(text, "Invalid per_page"),
        /// The X-Nomad-NextToken of the page before
        next_token: String = |text| Ok(text.to_owned()),
    }
}

parameters! {
    pub struct ReadConfig {
        ..blocking: Blocking as Blocking {}
        /// Read the version that held at this index
        at_index: u64 = |text| number(text, "Invalid at_index"),
    }
}

parameters! {
    pub struct WriteConfig {
        /// Write only if this is the configuration's ModifyIndex
        cas: u64 = |text| number(text, "Error parsing cas value"),
    }
}

parameters! {
    pub struct Peer {
        /// The server's id
        id: String = |text| Ok(text.to_owned()),
        /// The server's address
        address: String = |text| Ok(text.to_owned()),
    }
}

parameters! {
    pub struct Recorded {
        ..blocking: Blocking as Blocking {}
        /// SOURCE@MOMENT, where the moment is a time or an age such as 2h. The default source and now by default
        #[param(example = "prod@2h")]
        region: String = name,
        /// A name or *. The default is default
        namespace: String = name,
        /// Only those whose id starts with this
        prefix: String = name,
        /// Also those of an earlier job of the same id
        all: bool = switch,
        /// Also what has changed from each version to the next
        diffs: bool = switch,
    }
}

fn name(text: &str) -> Result<String> {
    limits::check_name(text).map(|()| text.to_owned())
}

fn number(text: &str, refusal: &str) -> Result<u64> {
    limits::whole_number(text, 0..=i64::MAX as u64).map_err(|error| error.about(refusal))
}
