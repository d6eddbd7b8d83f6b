//! Damages samples in ways that proptest can shrink to the fewest.

use std::fmt;

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Prints as text.
pub struct Mutant(pub Vec<u8>);

#[derive(Clone, Debug)]
enum Edit {
    Insert(Vec<u8>),
    Overwrite(Vec<u8>),
    Delete(usize),
    /// Inserts so many bytes from elsewhere, so many times.
    Copy(Index, usize, usize),
}

/// One of the seeds, with up to six edits. `words` are what the parser gives a meaning to, with spaces between.
pub fn mutants<S: AsRef<[u8]>>(seeds: &[S], words: &str) -> impl Strategy<Value = Mutant> + use<S> {
    let seeds = Vec::from_iter(seeds.iter().map(|seed| seed.as_ref().to_vec()));
    let words = Vec::from_iter(words.split(' ').chain([" ", "\n"]).map(Vec::from));
    let text = prop_oneof![4 => select(words), 1 => any::<u8>().prop_map(|byte| vec![byte])];
    let times = prop_oneof![9 => Just(1), 1 => 2..2000_usize];
    let edit = prop_oneof![
        3 => text.clone().prop_map(Edit::Insert),
        2 => text.prop_map(Edit::Overwrite),
        2 => (1..16_usize).prop_map(Edit::Delete),
        2 => (any::<Index>(), 1..40_usize, times).prop_map(|(from, length, times)| Edit::Copy(from, length, times)),
    ];
    let edit = (any::<Index>(), edit);
    let edits = prop_oneof![prop::collection::vec(edit.clone(), 0..=2), prop::collection::vec(edit, 1..=6)];
    (select(seeds), edits).prop_map(|(mut bytes, edits)| {
        for (at, edit) in edits {
            let at = at.index(bytes.len() + 1);
            let (removed, added) = match edit {
                Edit::Insert(text) => (0, text),
                Edit::Overwrite(text) => (text.len(), text),
                Edit::Delete(length) => (length, Vec::new()),
                Edit::Copy(from, length, times) => {
                    let rest = &bytes[from.index(bytes.len() + 1)..];
                    (0, rest[..length.min(rest.len())].repeat(times))
                }
            };
            bytes.splice(at..bytes.len().min(at + removed), added);
        }
        Mutant(bytes)
    })
}

pub fn texts<S: AsRef<[u8]>>(seeds: &[S], words: &str) -> impl Strategy<Value = String> + use<S> {
    mutants(seeds, words).prop_map(|mutant| String::from_utf8_lossy(&mutant.0).into_owned())
}

impl fmt::Debug for Mutant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}
