//! Query parameters. Each route declares one struct with [`parameters!`], which gives both its
//! parser and its entries in the OpenAPI document, and reads it with the extractor [`Params`].

use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequestParts, Path};
use axum::http::Uri;
use axum::http::request::Parts;
use chrono::{DateTime, Utc};

use super::error::Failure;
use crate::error::{Error, Result};
use crate::event::time;
use crate::filter::parse_aside;
use crate::filter::query::read_parameters;

/// The query parameters of one route.
pub trait QueryParameters: Default + Send + 'static {
    /// Whether an unknown parameter is ignored, as on Nomad's routes. On our own routes it is an
    /// error, so that a misspelt filter does not give an unfiltered answer.
    const IGNORES_UNKNOWN: bool = false;

    /// The names that the OpenAPI document lists for the route.
    fn names() -> &'static [String];

    /// Takes the value of one of [`names`](Self::names).
    fn set(&mut self, name: &str, value: &str) -> Result<()>;

    /// Parses the query string. An error names the parameter at fault.
    fn read(uri: &Uri) -> Result<Self> {
        let mut parameters = Self::default();
        read_parameters(uri.query().unwrap_or_default(), |name, value| match Self::names() {
            names if names.iter().any(|known| known == name) => parameters.set(name, value),
            _ if Self::IGNORES_UNKNOWN => Ok(()),
            [] => Err(Error::invalid("is not known: this route takes none")),
            names => Err(Error::invalid(format!("is not one of {}", names.join(", ")))),
        })?;
        Ok(parameters)
    }
}

/// Extracts a route's parameters.
pub struct Params<T>(pub T);

/// The same for a handler that checks the caller's rights before it reports a bad parameter.
pub type Deferred<T> = Result<Params<T>, Failure>;

impl<T: QueryParameters, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let uri = parts.uri.clone();
        Ok(Self(parse_aside(parts.uri.query().unwrap_or_default(), move || T::read(&uri)).await?))
    }
}

/// For a route that takes no parameter.
#[derive(Default)]
pub struct NoParameters;

impl QueryParameters for NoParameters {
    fn names() -> &'static [String] {
        &[]
    }

    fn set(&mut self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }
}

/// Declares a struct that implements [`QueryParameters`] and utoipa's `IntoParams`.
///
/// ```text
/// parameters! {
///     pub struct Example {
///         #![ignores_unknown = true]
///         ..query: Query as Starting {
///             /// Whose index is meant
///             source: Option<String>,
///         }
///         /// All by default
///         kind: String | ANY = parse_kind,
///     }
/// }
/// ```
///
/// - `name: Type = parser` becomes a field of `Option<Type>`. It may be repeated only with the same
///   value. With `| CONSTANT`, that value counts as absent.
/// - The optional `..field: Type` is a part that parses several parameters in its own method `set`,
///   such as a `Query`. It is given those of the groups after `as`, and those in its braces.
/// - Doc comments and `#[param(…)]` go to the OpenAPI document.
macro_rules! parameters {
    ($visibility:vis struct $name:ident {
        $(#![ignores_unknown = $ignores_unknown:literal])?
        $(..$part:ident: $part_type:ty $(as $($group:ty),+)? {
            $($(#[$($passed_attribute:tt)*])* $passed:ident: $passed_type:ty,)*
        })?
        $($(#[$($attribute:tt)*])* $field:ident: $field_type:ty $(| $absent:ident)? = $parse:expr,)*
    }) => {
        #[derive(Default)]
        $visibility struct $name {
            $(pub $part: $part_type,)?
            $(pub $field: Option<$field_type>,)*
        }

        impl utoipa::IntoParams for $name {
            fn into_params(
                _: impl Fn() -> Option<utoipa::openapi::path::ParameterIn>,
            ) -> Vec<utoipa::openapi::path::Parameter> {
                #[derive(utoipa::IntoParams)]
                #[into_params(parameter_in = Query)]
                #[expect(dead_code, reason = "only describes")]
                struct Own {
                    $($($(#[$($passed_attribute)*])* $passed: $passed_type,)*)?
                    $($(#[$($attribute)*])* $field: Option<$field_type>,)*
                }
                [$($($(<$group>::into_params(|| None),)+)?)? Own::into_params(|| None)].concat()
            }
        }

        impl $crate::http::parameters::QueryParameters for $name {
            $(const IGNORES_UNKNOWN: bool = $ignores_unknown;)?

            fn names() -> &'static [String] {
                static NAMES: std::sync::LazyLock<Vec<String>> = std::sync::LazyLock::new(|| {
                    <$name as utoipa::IntoParams>::into_params(|| None).into_iter().map(|it| it.name).collect()
                });
                &NAMES
            }

            fn set(&mut self, name: &str, value: &str) -> $crate::error::Result<()> {
                $(if name == stringify!($field) {
                    $(if value == $absent {
                        return Ok(());
                    })?
                    let parse: fn(&str) -> $crate::error::Result<$field_type> = $parse;
                    return $crate::filter::query::once(&mut self.$field, parse(value)?);
                })*
                $(self.$part.set(name, value)?;)?
                Ok(())
            }
        }
    };
}

pub(super) use parameters;

/// The parameters in a route's path.
pub fn in_path<T>(path: Result<Path<T>, PathRejection>) -> Result<T> {
    path.map(|Path(parameters)| parameters).map_err(|error| Error::invalid(error.body_text()))
}

/// Reads a time, a date, or an age such as 2h.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>> {
    time::parse_moment(text, time::now())
}
