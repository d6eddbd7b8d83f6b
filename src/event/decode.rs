//! Turns input as people save it (compressed, UTF-16, with a byte order mark) into UTF-8.

use std::io::{self, Cursor, Read};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::limits::MIB;

const TEXT_BYTES: usize = MIB;

type Input<'a> = Box<dyn Read + Send + 'a>;

/// Whether input that starts so is UTF-8 as it stands.
pub fn is_plain(start: &[u8]) -> bool {
    matches!(start, [] | [b'{' | b'['] | [b'{' | b'[', 1..=255, ..])
}

/// Goes by the first bytes, not by a file's name or a header, which are often wrong.
pub fn decode<'a>(input: impl Read + Send + 'a) -> io::Result<Input<'a>> {
    let (magic, input) = peek(input)?;
    let input: Input<'a> = match magic[..] {
        [0x1f, 0x8b] => Box::new(flate2::read::MultiGzDecoder::new(input)),
        // A zstd frame, or one of the skippable frames that parallel compressors put first.
        [0x28, 0xb5] | [0x50..=0x5f, 0x2a] => Box::new(zstd::Decoder::new(input)?),
        _ => input,
    };
    // JSON starts with an ASCII character, so UTF-16 shows even without its mark.
    let (start, input) = peek(input)?;
    let encoding = match start[..] {
        [0xff, 0xfe] | [1..=255, 0] => UTF_16LE,
        [0xfe, 0xff] | [0, 1..=255] => UTF_16BE,
        _ => return Ok(input),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input)))
}

/// All of a small file, such as one of settings.
pub fn read_text(input: impl Read + Send) -> io::Result<String> {
    read_text_within(TEXT_BYTES, input)
}

pub fn read_text_within(max_bytes: usize, input: impl Read + Send) -> io::Result<String> {
    let mut bytes = Vec::new();
    if decode(input)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        return Err(io::Error::other(format!("is past the limit of {} MiB", max_bytes / MIB)));
    }
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("is not UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn peek<'a>(mut input: impl Read + Send + 'a) -> io::Result<(Vec<u8>, Input<'a>)> {
    let mut start = Vec::new();
    input.by_ref().take(2).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}
