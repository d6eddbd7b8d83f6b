//! Cuts the bytes of Nomad's event stream into frames, holding no more than one of them.

use std::sync::LazyLock;

use bytes::{Buf, BytesMut};
use regex::bytes::Regex;

use super::api::quote;
use crate::error::{Error, Result};
use crate::event::frame::Frame;
use crate::event::limits::{self, MIB};
use crate::event::parse::parse_body;

/// How much is kept of each end of a line that is too long: enough for the frame's index.
const END_BYTES: usize = 64;

/// A frame's own `Index`, which is its first key or its last.
static INDEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\s*\{\s*"Index"\s*:\s*(\d{1,16})\s*,|"Index"\s*:\s*(\d{1,16})\s*\}\s*$"#).expect("a valid pattern")
});

#[derive(Debug)]
pub enum Item {
    Frame {
        index: u64,
        frame: Frame,
    },
    /// A frame that cannot be stored. The reason is the same on every read of it.
    Lost {
        index: Option<u64>,
        reason: String,
    },
}

pub struct Lines {
    max_bytes: usize,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
    /// The start of a line that is too long, whose middle is being dropped.
    overlong: Option<Vec<u8>>,
}

impl Default for Lines {
    fn default() -> Self {
        Self { max_bytes: limits::REQUEST_BYTES, buffer: BytesMut::new(), searched: 0, overlong: None }
    }
}

impl Lines {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// The next frame that is whole. Text that is no frame is Nomad's last word on this stream.
    pub fn next(&mut self) -> Result<Option<Item>> {
        while let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
            let line = self.buffer.split_to(std::mem::take(&mut self.searched) + offset + 1);
            let start = self.overlong.take();
            if start.is_some() || line.len() > self.max_bytes {
                let reason = format!("the frame is past the limit of {} MiB", self.max_bytes / MIB);
                return Ok(Some(Item::Lost { index: index(start.as_deref().unwrap_or(&line), &line), reason }));
            }
            if line.trim_ascii_start().first().is_some_and(|first| *first != b'{') {
                return Err(last_word(&line));
            }
            let reason = match parse_body(&line).map(|mut frames| (frames.pop(), frames.is_empty())) {
                Ok((None, _)) => continue,
                Ok((Some(frame @ Frame { index: Some(index), .. }), true)) => {
                    return Ok(Some(Item::Frame { index, frame }));
                }
                Ok(_) => "the line is not one frame with an Index".to_owned(),
                // A frame that filters to nothing.
                Err(_) if is_empty(&line) => continue,
                Err(error) => error.at_line(None).to_string(),
            };
            return Ok(Some(Item::Lost { index: index(&line, &line), reason }));
        }
        if self.buffer.len() > self.max_bytes {
            self.overlong.get_or_insert_with(|| self.buffer[..END_BYTES].to_vec());
            self.buffer.advance(self.buffer.len() - END_BYTES);
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        self.searched = self.buffer.len();
        Ok(None)
    }

    /// Why the stream has ended, as far as what is left of it says.
    pub fn end(&self) -> Error {
        match self.buffer.trim_ascii_start().first() {
            Some(first) if *first != b'{' && self.overlong.is_none() => last_word(&self.buffer),
            _ => Error::unavailable("Nomad ended the stream"),
        }
    }
}

/// Whatever follows the text may be a frame, and hold secrets.
pub fn last_word(text: &[u8]) -> Error {
    let words = text.split(|byte| matches!(byte, b'{' | b'"')).next().unwrap_or_default();
    Error::unavailable(format!("Nomad ended the stream: {}", quote(words)))
}

fn is_empty(line: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase", deny_unknown_fields)]
    struct Empty {
        #[serde(rename = "Index")]
        _index: Option<u64>,
        #[serde(rename = "Events")]
        _events: Option<[(); 0]>,
    }
    serde_json::from_slice::<Empty>(line).is_ok()
}

fn index(start: &[u8], end: &[u8]) -> Option<u64> {
    let ends = [&start[..start.len().min(END_BYTES)], b" ... ", &end[end.len().saturating_sub(END_BYTES)..]].concat();
    let digits = INDEX.captures(&ends)?.iter().skip(1).flatten().next()?.as_bytes();
    str::from_utf8(digits).ok()?.parse().ok().filter(|index| *index <= limits::INDEX)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the text gives, which must not depend on how it is cut into chunks.
    fn read(text: &str) -> Vec<String> {
        let in_chunks = |size| {
            let (mut lines, mut seen) = (Lines { max_bytes: MIB, ..Lines::default() }, Vec::new());
            for chunk in text.as_bytes().chunks(size) {
                lines.feed(chunk);
                while let Some(item) = lines.next().unwrap() {
                    seen.push(match item {
                        Item::Frame { index, .. } => index.to_string(),
                        Item::Lost { index, reason } => format!("{index:?} {reason}"),
                    });
                }
                assert!(lines.buffer.len() <= MIB);
            }
            seen.push(lines.end().to_string());
            seen
        };
        assert_eq!(in_chunks(7), in_chunks(usize::MAX));
        in_chunks(4096)
    }

    fn frame(index: u64, key: &str, payload: &str) -> String {
        format!(
            "{{\"Events\":[{{\"Topic\":\"Job\",\"Key\":\"{key}\",\"Payload\":\"{payload}\",\"Index\":1}}],\"Index\":{index}}}\n"
        )
    }

    #[test]
    fn a_frame_that_cannot_be_stored_blocks_nothing() {
        let huge = "x".repeat(3 * MIB);
        let index_first = format!("{{\"Index\":8,\"Events\":[{{\"Topic\":\"Job\",\"Payload\":\"{huge}\"}}]}}\n");
        let text = [
            "{}\n{\"Events\":null,\"Index\":4}\n".to_owned(),
            frame(5, "a", ""),
            frame(6, "a", &huge),
            frame(7, &"k".repeat(2000), ""),
            index_first,
            frame(9, "a", ""),
            "event dropped from buffer".to_owned(),
        ];
        let expected = [
            "5",
            "Some(6) the frame is past the limit of 1 MiB",
            "Some(7) Events[0].Key: is 2000 bytes long, and the limit is 1024",
            "Some(8) the frame is past the limit of 1 MiB",
            "9",
            "Nomad ended the stream: event dropped from buffer",
        ];
        assert_eq!(read(&text.concat()), expected);
    }

    #[test]
    fn a_frame_that_is_cut_is_not_quoted() {
        assert_eq!(read(r#"{"Events":[{"Payload":"secret"#), ["Nomad ended the stream"]);
    }
}
