//! Warnings in a header, for the answers whose body has no place for them.

use std::convert::Infallible;

use axum::http::HeaderValue;
use axum::http::header::WARNING;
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

/// The same in the standard header `Warning`, which kubectl prints.
pub struct WarnedAsKubernetes(pub Vec<Warning>);

impl IntoResponseParts for WarnedAsKubernetes {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        for warning in warning::within_a_header(&warning::limited(self.0)) {
            // A warning has no control characters.
            let quoted = warning.message.replace('\\', r"\\").replace('"', "\\\"");
            if let Ok(value) = HeaderValue::try_from(format!("299 - \"{quoted}\"")) {
                parts.headers_mut().append(WARNING, value);
            }
        }
        Ok(parts)
    }
}
