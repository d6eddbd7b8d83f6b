//! Finds the stretches in which two sequences differ.

use std::hash::Hash;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

/// What is gone from the first sequence, and what stands in its place in the second.
pub type Hunk = (Range<usize>, Range<usize>);

/// The same input always gives the same hunks. Where the fewest would be costly to find, it settles for more.
pub fn hunks<T: Default + Eq + Hash>(before: impl Iterator<Item = T>, after: impl Iterator<Item = T>) -> Vec<Hunk> {
    let mut input = InternedInput::default();
    input.update_before(before);
    input.update_after(after);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    Diff::compute(Algorithm::Myers, &input).hunks().map(|hunk| (widen(hunk.before), widen(hunk.after))).collect()
}
