//! Reads one of Nomad's lists as it arrives, and keeps only the wanted fields of each entry.
//!
//! A list is never asked for in pages. Nomad compares its paging tokens as text, which is not the order of its tables:
//! with the namespaces `team` and `team-ci`, or with indexes of different lengths, its pages skip entries or repeat
//! for ever.

use serde::de::DeserializeOwned;

use super::api::misshapen;
use crate::error::{Error, Result};
use crate::event::limits::MIB;

const MAX_LIST_BYTES: usize = 1024 * MIB;
const MAX_ENTRY_BYTES: usize = 4 * MIB;

pub struct List<T> {
    entries: Vec<T>,
    place: Place,
    /// What has come, and is not yet a whole entry.
    rest: Vec<u8>,
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    BeforeEntry,
    AfterEntry,
    End,
}

impl<T: DeserializeOwned> List<T> {
    pub fn new() -> Self {
        Self { entries: Vec::new(), place: Place::Start, rest: Vec::new(), bytes: 0 }
    }

    pub fn feed(&mut self, chunk: &[u8]) -> Result<()> {
        self.bytes += chunk.len();
        self.rest.extend_from_slice(chunk);
        // Text that is cut inside a number would read as invalid, rather than as incomplete.
        let end = memchr::memrchr2(b'}', b']', &self.rest).map_or(0, |last| last + 1);
        let mut text = &self.rest[..end];
        loop {
            (self.place, text) = match (self.place, text.trim_ascii_start()) {
                (_, []) => break,
                (Place::Start, [b'[', rest @ ..]) | (Place::AfterEntry, [b',', rest @ ..]) => {
                    (Place::BeforeEntry, rest)
                }
                (Place::BeforeEntry | Place::AfterEntry, [b']', rest @ ..]) => (Place::End, rest),
                (Place::BeforeEntry, rest) => {
                    let mut entries = serde_json::Deserializer::from_slice(rest).into_iter::<T>();
                    match entries.next() {
                        Some(Ok(entry)) => self.entries.push(entry),
                        Some(Err(error)) if error.is_eof() => break,
                        _ => return Err(misshapen()),
                    }
                    (Place::AfterEntry, &rest[entries.byte_offset()..])
                }
                _ => return Err(misshapen()),
            };
        }
        let taken = end - text.len();
        self.rest.drain(..taken);
        let past = |what, limit| Error::too_large(format!("{what} is past the limit of {} MiB", limit / MIB));
        match () {
            () if self.bytes > MAX_LIST_BYTES => Err(past("the list", MAX_LIST_BYTES)),
            () if self.rest.len() > MAX_ENTRY_BYTES => Err(past("an entry of the list", MAX_ENTRY_BYTES)),
            () => Ok(()),
        }
    }

    /// Fails unless the list is whole, since whatever it lacks is taken to be gone.
    pub fn finish(self) -> Result<Vec<T>> {
        (self.place == Place::End).then_some(self.entries).ok_or_else(|| Error::unavailable("the list is cut short"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str, chunk_bytes: usize) -> Result<Vec<Value>> {
        let mut list = List::new();
        text.as_bytes().chunks(chunk_bytes).try_for_each(|chunk| list.feed(chunk))?;
        list.finish()
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_and_only_if_it_is_whole() {
        let entries = vec![json!({"ID": "a}],\"é", "Load": -1.5e3, "Groups": [{}]}), json!({"ID": "b"})];
        let text = serde_json::to_string_pretty(&entries).unwrap();
        for cut in 1..text.len() {
            assert_eq!(read(&text, cut).unwrap(), entries);
            assert!(read(&text[..text.floor_char_boundary(cut)], 7).is_err());
        }
        assert!(read("[]\n", 1).unwrap().is_empty());
        assert!(read(r#"{"Error":"no"}"#, 100).is_err());
    }
}
