//! The namespaces to which an operator confines annals.

use crate::error::{Error, Result, excerpt};
use crate::filter::query::ANY;

/// Each recorded kind has a connection for each.
const MAX_NAMESPACES: usize = 32;
/// As in Kubernetes.
const NAME_BYTES: usize = 63;

/// Returns each name once, in the order given, or `None` for all namespaces.
pub fn check(given: &[String]) -> Result<Option<Vec<String>>> {
    let mut seen = std::collections::BTreeSet::new();
    let names = Vec::from_iter(given.iter().map(|name| name.trim()).filter(|name| seen.insert(*name)));
    if let Some(odd) = names.iter().find(|name| **name != ANY && !is_name(name)) {
        return Err(Error::invalid(format!(
            "a namespace must be '*', or at most {NAME_BYTES} small letters, digits and inner '-', not {}",
            excerpt(odd)
        )));
    }
    if !(1..=MAX_NAMESPACES).contains(&names.len()) {
        return Err(Error::invalid(format!("namespaces: must be from 1 to {MAX_NAMESPACES}, or '*' for all")));
    }
    Ok((!names.contains(&ANY)).then(|| names.into_iter().map(str::to_owned).collect()))
}

/// A name becomes part of a URL's path.
pub fn is_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_plain && (1..=NAME_BYTES).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-')
}
