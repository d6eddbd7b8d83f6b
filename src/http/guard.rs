//! Keeps web pages away from whatever needs no token.
//!
//! A page can send requests to any address, and its browser then says where it is from in `Origin`.
//! A page can also point its own name at our address, and that name then arrives in `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Uri};
use axum::response::Response;

use super::error::Style;
use super::{App, access};
use crate::error::{Error, ErrorKind, Result, excerpt};

/// The names that the server answers to.
pub struct Hosts {
    /// Nobody can point an address elsewhere, so a server that is open to the network takes all.
    any_address: bool,
    names: Vec<String>,
}

impl Hosts {
    pub fn new(listen: IpAddr, allowed: &[String]) -> Self {
        let names =
            allowed.iter().map(|name| name.parse::<Authority>().map_or(name.clone(), |it| it.host().to_owned()));
        Self { any_address: !listen.is_loopback(), names: names.chain(["localhost".to_owned()]).collect() }
    }

    fn admits(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| self.any_address || address.to_canonical().is_loopback())
            || self.names.iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    /// With access control, the name matters only where a page could gain something without a token:
    /// the bootstrap, and the anonymous policy.
    fn check(&self, request: &Request, app: &App) -> Result<()> {
        let forbidden = |message| Err(Error::new(ErrorKind::Forbidden, message));
        let header =
            |name| request.headers().get(name).map(|value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()));
        // HTTP/2 carries the host in the URI. Only programs send none at all.
        let host = header(HOST).or(request.uri().authority().map(|authority| authority.as_str().into()));
        let is_exposed = app.acl.is_none()
            || match request.uri().path() {
                access::BOOTSTRAP => header(ORIGIN).is_some(),
                path if path.starts_with("/ui/") => false,
                path => !app.is_public(path) && access::secret(request.headers()).is_none(),
            };
        if let Some(host) = host.as_ref().filter(|_| is_exposed)
            && !host.parse::<Authority>().is_ok_and(|authority| self.admits(authority.host()))
        {
            return forbidden(format!("Host {} is not a name of this server: add it with --allow-host", excerpt(host)));
        }
        let same = |origin: Uri| origin.authority().zip(host).is_some_and(|(origin, host)| *origin == *host);
        match header(ORIGIN) {
            Some(origin) if !origin.parse().is_ok_and(same) => {
                forbidden(format!("Origin {} is another site, and web pages may not reach the log", excerpt(&origin)))
            }
            _ => Ok(()),
        }
    }
}

pub async fn guard<F: Future<Output = Response>>(
    app: &App,
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    let mut response = match app.hosts.check(&request, app) {
        Ok(()) => next(request).await,
        Err(error) => Style::of(request.uri(), request.headers()).respond(&error),
    };
    // Else a page could load a stream, which is valid JavaScript in places, as a script.
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
