//! How much may be derived from one input.

use crate::event::limits::MIB;

/// What even the smallest input may give.
const BASE_BYTES: usize = 16 << 10;
/// Real events give less than twice their size. A list of small numbers that all change gives about 20 times.
const BYTES_PER_BYTE: usize = 32;
/// As much as a page holds. Postgres stores it within a second or two.
const MAX_BYTES: usize = 8 * MIB;

/// The bytes that are left for the rows or the changes of one input. It is needed wherever the output repeats a part
/// of the input, as each change of a diff repeats its path, because the output can then be the square of the input.
pub struct Allowance {
    /// `None` once something did not fit.
    left: Option<usize>,
}

impl Allowance {
    pub fn for_input(bytes: usize) -> Self {
        Self { left: Some((BASE_BYTES + bytes * BYTES_PER_BYTE).min(MAX_BYTES)) }
    }

    /// Returns whether so many bytes were left. After the first refusal, nothing more is granted.
    pub fn take(&mut self, bytes: usize) -> bool {
        self.left = self.left.and_then(|left| left.checked_sub(bytes));
        self.left.is_some()
    }

    pub fn is_exceeded(&self) -> bool {
        self.left.is_none()
    }
}

/// The most bytes that these texts take inside JSON strings.
pub fn escaped_bytes<'a>(texts: impl IntoIterator<Item = &'a str>) -> usize {
    let width = |byte| match byte {
        ..b' ' => r"\u0000".len(),
        b'"' | b'\\' => 2,
        _ => 1,
    };
    texts.into_iter().flat_map(str::bytes).map(width).sum()
}
