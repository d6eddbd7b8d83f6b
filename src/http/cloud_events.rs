//! The HTTP binding of CloudEvents: which mode a request is in.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use percent_encoding::percent_decode;

use super::body::Received;
use crate::error::{Error, Result, excerpt};
use crate::event::cloud;
use crate::event::frame::Frame;

const JSON_FORMATS: [&str; 2] = ["application/cloudevents+json", "application/cloudevents-batch+json"];

pub enum Mode {
    /// The request does not say that it holds CloudEvents.
    Frames,
    /// Structured or batched.
    Json,
    Binary(Binary),
}

/// The headers of a request whose body is the data of one CloudEvent.
pub struct Binary {
    attributes: BTreeMap<String, String>,
    content_type: Option<String>,
    is_compressed: bool,
}

impl Mode {
    pub fn of(headers: &HeaderMap) -> Result<Self> {
        let content_type = headers.get(CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if let Some(kind) =
            content_type.as_deref().map(cloud::media_type).filter(|it| it.starts_with("application/cloudevents"))
        {
            return match JSON_FORMATS.contains(&&*kind) {
                true => Ok(Self::Json),
                false => Err(Error::invalid(format!("CloudEvents must be in the JSON format, not {}", excerpt(&kind)))),
            };
        }
        if !headers.contains_key("ce-specversion") {
            return Ok(Self::Frames);
        }
        let mut attributes = BTreeMap::new();
        for (header, value) in headers {
            let Some(name) = header.as_str().strip_prefix("ce-") else { continue };
            let value = percent_decode(value.as_bytes()).decode_utf8();
            let value = value.map_err(|_| Error::invalid("must be UTF-8, percent-encoded").about(header))?;
            if attributes.insert(name.to_owned(), value.into_owned()).is_some() {
                return Err(Error::invalid("is given twice").about(header));
            }
        }
        let is_compressed = headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
        Ok(Self::Binary(Binary { attributes, content_type: content_type.map(String::from), is_compressed }))
    }
}

impl Binary {
    /// Data may be any bytes, so only the header tells that it is compressed.
    pub fn decode(&self, body: Received) -> Result<Received> {
        if self.is_compressed { body.decode() } else { Ok(body) }
    }

    pub fn into_frame(self, data: &[u8]) -> Result<Frame> {
        cloud::from_binary(self.attributes, self.content_type.as_deref(), data)
    }
}
