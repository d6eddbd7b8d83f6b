//! The limits that clients can meet. `docs/reference/limits.md` lists them for users.

use std::time::Duration;

use crate::error::{Error, Result};

pub const MIB: usize = 1 << 20;

/// An append's body, after decompression.
pub const REQUEST_BYTES: usize = 64 * MIB;
/// The data of a CloudEvent in the binary mode.
pub const BINARY_DATA_BYTES: usize = 8 * MIB;
/// Bounds how long one request holds the append lock, which the bytes alone do not.
pub const REQUEST_EVENTS: usize = 100_000;
/// In memory, a short key takes ten times its share of the body.
pub const REQUEST_FILTER_KEYS: usize = 1_000_000;
/// A frame as clients read it: the largest request, and room for the fields that the server fills in.
pub const FRAME_TEXT_BYTES: usize = 2 * REQUEST_BYTES;
/// A topic, type, key, filter key or namespace. Postgres cannot index much more.
pub const NAME_BYTES: usize = 1024;
pub const FILTER_KEYS: usize = 256;
pub const PAYLOAD_DEPTH: usize = 128;
/// An index. Beyond this, a reader that holds numbers as doubles would confuse neighbours.
pub const INDEX: u64 = 1 << 53;
pub const EPOCH: u32 = i32::MAX as u32;
pub const SOURCE_NAME_BYTES: usize = 128;
pub const SOURCES: usize = 1000;

/// Values of one repeatable parameter.
pub const QUERY_VALUES: usize = 256;
pub const EXPRESSION_BYTES: usize = 4096;
pub const EXPRESSION_DEPTH: usize = 32;
/// All of an expression's regular expressions, compiled.
pub const PATTERN_BYTES: usize = 4 * MIB;
/// Classes such as `\pL` in those of an expression's patterns that ignore case.
pub const FOLDED_CLASSES: usize = 32;
/// The regular expressions of all of a server's readers. One that several use counts once.
pub const ALL_PATTERN_BYTES: usize = 48 * MIB;

pub const PAGE_BATCHES: usize = 10_000;
pub const PAGE_DEFAULT_BATCHES: usize = 100;
/// A page ends with the read that crosses this, so it always holds at least one batch.
pub const PAGE_BYTES: usize = 8 * MIB;
/// How long a page searches for matches before it answers with what it has.
pub const PAGE_SEARCH: Duration = Duration::from_secs(5);
pub const PAGE_WAIT: Duration = Duration::from_secs(300);

/// Objects or versions in one answer. Such a page also ends once past [`PAGE_BYTES`].
pub const PAGE_OBJECTS: usize = 1000;

/// One resource as JSON, as it is sent and as it is stored.
pub const RESOURCE_BYTES: usize = 2 * MIB;
pub const RESOURCE_DEPTH: usize = 64;
pub const APPLY_OPERATIONS: usize = 1000;
/// The body of an apply.
pub const APPLY_BYTES: usize = 16 * MIB;
/// The resources that one apply reads, and those that it writes.
pub const APPLY_TOUCHED_BYTES: usize = 24 * MIB;

pub const CONSUMERS: usize = 1000;
pub const LEASE: Duration = Duration::from_secs(3600);
/// Those that are delivered to. Each can hold a page.
pub const SINKS: usize = 100;
/// The frames of one delivery, unless it is a single one.
pub const DELIVERY_BYTES: usize = MIB;

/// The body of a question in SQL.
pub const SQL_QUESTION_BYTES: usize = MIB;
pub const SQL_DEFAULT_ROWS: usize = 10_000;
pub const SQL_ROWS: usize = 1_000_000;
/// The rows of an answer, as JSON.
pub const SQL_ANSWER_BYTES: usize = 32 * MIB;

/// The steps that a filter may take on a batch of this size: about a second's worth, and enough on top of that for
/// the longest expression to read all of the batch a few times over.
pub fn filter_steps(batch_bytes: usize) -> u64 {
    200_000_000 + 256 * batch_bytes as u64
}

/// Checks text that is stored in a column, or compared with one.
pub fn check_name(text: &str) -> Result<()> {
    if text.len() > NAME_BYTES {
        return Err(Error::invalid(format!("is {} bytes long, and the limit is {NAME_BYTES}", text.len())));
    }
    if text.contains('\0') {
        return Err(Error::invalid("must not contain NUL (\\u0000)"));
    }
    Ok(())
}

/// Reads a whole number within `range`.
pub fn whole_number<T>(text: &str, range: std::ops::RangeInclusive<T>) -> Result<T>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        Error::invalid(format!(
            "must be a whole number from {} to {}, not {}",
            range.start(),
            range.end(),
            crate::error::excerpt(text)
        ))
    })
}
