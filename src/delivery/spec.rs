//! A webhook, as a resource. `docs/guides/delivery.md` describes it to users.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use reqwest::header::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Host, Url};

use crate::api::resource::Resource;
use crate::api::resource::id::{ResourceId, SECRET, parse_name};
use crate::error::{Error, Result};
use crate::event::{notices, source, time};
use crate::filter::query::{ANY, Query};
use crate::resources::{Kind, KindRules};
use crate::template;

const DEFAULT_BATCHES: usize = 100;
const MAX_BATCHES: usize = 1000;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub const SINK: KindRules = KindRules {
    secret: Some(secret_of),
    query: Some(|it| Kind::Sink.read::<Sink>(it).ok()?.spec.filter().ok()),
    ..KindRules::new(Kind::Sink, |it| Kind::Sink.read::<Sink>(it)?.spec.check())
};

/// Returns the Secret that a Sink names.
fn secret_of(sink: &Resource) -> Option<ResourceId> {
    let name = Kind::Sink.read::<Sink>(sink).ok()?.spec.secret?;
    ResourceId::new(SECRET, sink.id().namespace(), &name).ok()
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    pub spec: Spec,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    #[serde(default)]
    pub query: String,
    pub url: Option<String>,
    /// In the Sink's namespace.
    pub secret: Option<String>,
    format: Option<Format>,
    pub template: Option<Value>,
    /// That of a raw body.
    pub content_type: Option<String>,
    batch_size: Option<usize>,
    timeout: Option<String>,
    /// Without it, the batch that created the Sink.
    pub after: Option<u64>,
    pub skip: Option<Skip>,
    #[serde(default)]
    pub suspend: bool,
    #[serde(default)]
    pub hold_retention: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Frames,
    Ndjson,
    Cloudevents,
    Cloudevent,
    Template,
    Raw,
    Alertmanager,
    Otlp,
    Loki,
    Elasticsearch,
}

impl Format {
    pub fn has_template(self) -> bool {
        matches!(self, Self::Template | Self::Raw)
    }
}

/// Positions that an operator has given up.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Skip {
    pub from: u64,
    pub through: u64,
}

impl Skip {
    pub fn covers(self, position: u64) -> bool {
        (self.from..=self.through).contains(&position)
    }
}

impl Spec {
    pub fn check(&self) -> Result<()> {
        let query = self.filter()?;
        if self.format() == Format::Alertmanager && !has_whole_alerts(&query) {
            let advice = "choose among Alerts by namespace, topic=Alert:NAME or filter";
            return Err(Error::invalid(format!(
                "spec.query: an Alertmanager gets only Alerts, fired and resolved: {advice}"
            )));
        }
        self.timeout()?;
        if let Some(text) = &self.url {
            // Unlike a Secret's, this one is in the log.
            if parse_url(text).map_err(|error| error.about("spec.url"))?.authority().contains('@') {
                return Err(Error::invalid("spec.url: must hold no login: put it in the Secret"));
            }
        }
        self.secret.iter().try_for_each(|name| parse_name(name).map(drop)).map_err(|it| it.about("spec.secret"))?;
        self.template.iter().try_for_each(template::check).map_err(|error| error.about("spec.template"))?;
        Err(Error::invalid(match self {
            Self { url: None, secret: None, .. } => "spec: needs a url, or a secret that has one".to_owned(),
            _ if self.template.is_some() != self.format().has_template() => {
                "spec.template: goes with the formats template and raw, and only with those".to_owned()
            }
            _ if self.content_type.is_some() != (self.format() == Format::Raw) => {
                "spec.contentType: goes with the format raw, and only with that".to_owned()
            }
            Self { content_type: Some(_), template: Some(template), .. } if !template.is_string() => {
                "spec.template: must be one text for a raw body".to_owned()
            }
            Self { content_type: Some(name), .. } if !name.contains('/') || HeaderValue::try_from(name).is_err() => {
                "spec.contentType: must be a media type, such as text/plain".to_owned()
            }
            _ if !(1..=MAX_BATCHES).contains(&self.batch_size()) => {
                format!("spec.batchSize: must be from 1 to {MAX_BATCHES}")
            }
            Self { after: Some(after), .. } if i64::try_from(*after).is_err() => {
                "spec.after: is no position".to_owned()
            }
            Self { skip: Some(skip), .. } if skip.from > skip.through => "spec.skip: from is past through".to_owned(),
            _ => return Ok(()),
        }))
    }

    pub fn filter(&self) -> Result<Query> {
        Query::from_filter(self.query.trim()).map_err(|error| error.about("spec.query"))
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or(match self {
            Self { content_type: Some(_), .. } => Format::Raw,
            Self { template: Some(_), .. } => Format::Template,
            _ => Format::Frames,
        })
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(DEFAULT_BATCHES)
    }

    pub fn timeout(&self) -> Result<Duration> {
        time::setting("spec.timeout", &self.timeout, DEFAULT_TIMEOUT)
    }
}

/// Whether it can match the events of Alerts, of both types.
fn has_whole_alerts(Query { source, topics, types, .. }: &Query) -> bool {
    source.as_deref().is_none_or(|name| [ANY, source::ANNALS].contains(&name))
        && topics.iter().all(|it| it.topic.as_deref().is_none_or(|topic| topic == notices::ALERT))
        && types.is_empty()
}

/// No error quotes it, since it may be a secret.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::invalid("must be a URL that starts with https:// or http://"))?;
    match url.host() {
        Some(Host::Ipv4(address)) => check_address(address.into())?,
        Some(Host::Ipv6(address)) => check_address(address.into())?,
        _ => {}
    }
    Ok(url)
}

/// Refuses the addresses where clouds hand out a machine's credentials: all that are link-local, and
/// the two that are not.
pub fn check_address(address: IpAddr) -> Result<()> {
    const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const AWS: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    let is_barred = match address {
        IpAddr::V4(address) => address.is_link_local() || address == ALIBABA,
        IpAddr::V6(address) => match address.segments() {
            // An IPv4 address inside: mapped, compatible, or through NAT64.
            [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                return check_address(Ipv4Addr::from_bits(address.to_bits() as u32).into());
            }
            _ => address.is_unicast_link_local() || address == AWS,
        },
    };
    if is_barred { Err(Error::invalid("leads to a link-local address, or a cloud's metadata service")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_local_address_is_refused_however_it_is_written() {
        let hosts = [
            "169.254.169.254",
            "169.254.0.1:8080",
            "2852039166",
            "0xa9.0xfe.0xa9.0xfe",
            "0251.0376.43518",
            "user@169.254.169.254.",
            "[fe80::1]",
            "[febf::1]",
            "[::ffff:169.254.169.254]",
            "[::a9fe:a9fe]",
            "[64:ff9b::a9fe:a9fe]",
            "[fd00:ec2::254]",
            "100.100.100.200",
        ];
        for host in hosts {
            assert!(parse_url(&format!("http://{host}/")).unwrap_err().to_string().contains("link-local"), "{host}");
        }
        for host in ["127.0.0.1", "[::1]", "10.0.0.1", "169.255.0.1", "[fec0::1]", "example.com"] {
            assert!(parse_url(&format!("https://{host}/")).is_ok(), "{host}");
        }
        assert!(parse_url("file:///etc/passwd").is_err());
    }
}
