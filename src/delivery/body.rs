//! What one delivery sends.

use std::borrow::Cow;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::event::batch::Batch;

pub const JSON: &str = "application/json";

pub struct Body {
    pub content_type: Cow<'static, str>,
    pub bytes: Vec<u8>,
    /// It was made from less than a whole payload.
    pub is_shortened: bool,
}

/// How much of what was offered is in a delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// This many whole batches.
    Batches(usize),
    /// The events of the first batch from `start`, up to but without `end`. The batch has `total`.
    Events { start: usize, end: usize, total: usize },
}

impl Body {
    pub fn new(content_type: impl Into<Cow<'static, str>>, bytes: Vec<u8>) -> Self {
        Self { content_type: content_type.into(), bytes, is_shortened: false }
    }

    pub fn json(content_type: &'static str, value: &impl Serialize) -> Result<Self> {
        Ok(Self::new(content_type, to_json(value)?))
    }
}

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(unwritable)
}

pub fn batch(frame: &[u8]) -> Result<Batch> {
    serde_json::from_slice(frame).map_err(unwritable)
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::internal(format!("cannot write the body: {error}"))
}
