//! Warnings in a header, for the answers whose body has no place for them.

use std::convert::Infallible;

use axum::http::HeaderValue;
use axum::response::{IntoResponseParts, ResponseParts};

use crate::api::warning::{self, Warning};

/// A part of a response, as in `(Warned(warnings), Json(body))`. Without warnings it adds nothing.
pub struct Warned(pub Vec<Warning>);

impl IntoResponseParts for Warned {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        if !self.0.is_empty() {
            let value = HeaderValue::try_from(warning::to_header(&warning::limited(self.0))).expect("only ASCII");
            parts.headers_mut().insert(warning::HEADER, value);
        }
        Ok(parts)
    }
}
