//! What a program prints. That may repeat its arguments, so all that is kept are the lines that are meant as output,
//! and after a failure the last few, without the action's secrets.

use std::collections::VecDeque;

use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::actions::secrets::Secrets;
use crate::error::{Error, Result, root_cause};

const MARK: &[u8] = b"###Phase-output###:";
/// All of a program's output lines, and so also one.
const OUTPUT_BYTES: u64 = 64 * 1024;
/// More than is shown, so that a secret is whole when it is looked for.
const KEPT_BYTES: usize = 8 * 1024;
const SHOWN_LINES: usize = 10;
const SHOWN_BYTES: usize = 1000;

#[derive(Deserialize)]
struct Line {
    key: String,
    value: String,
}

/// Gives `put` each key and value. An error of the stream is retryable.
pub async fn read_outputs(stream: impl AsyncRead + Unpin, mut put: impl FnMut(String, String)) -> Result<()> {
    let (mut stream, mut line, mut bytes) = (BufReader::new(stream), Vec::new(), 0);
    loop {
        line.clear();
        let read = (&mut stream).take(OUTPUT_BYTES).read_until(b'\n', &mut line).await;
        if read.map_err(|error| Error::unavailable(root_cause(&error)))? == 0 {
            return Ok(());
        }
        let Some(start) = memchr::memmem::find(&line, MARK) else { continue };
        bytes += line.len() as u64;
        if bytes >= OUTPUT_BYTES {
            let limit = OUTPUT_BYTES / 1024;
            return Err(Error::too_large(format!("the output lines are past the limit of {limit} KiB")));
        }
        let Line { key, value } = serde_json::from_slice(&line[start + MARK.len()..])
            .map_err(|_| Error::invalid(r#"an output line must end in {"key":"…","value":"…"}"#))?;
        put(key, value);
    }
}

/// The end of a stream.
#[derive(Default)]
pub struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl Tail {
    /// Reads until the stream ends or breaks.
    pub async fn read(&mut self, mut stream: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; KEPT_BYTES];
        while let Ok(length @ 1..) = stream.read(&mut chunk).await {
            self.bytes.extend(&chunk[..length]);
            let excess = self.bytes.len().saturating_sub(KEPT_BYTES);
            self.bytes.drain(..excess);
            self.is_cut |= excess > 0;
        }
    }

    /// Makes the error of a program that has failed for this cause.
    pub fn explain(mut self, cause: &str, secrets: &Secrets) -> Error {
        let text = String::from_utf8_lossy(self.bytes.make_contiguous());
        // A line without its start may hold the rest of a secret.
        let whole = if self.is_cut { text.split_once(['\n', '\r']).map_or("", |(_, rest)| rest) } else { &text };
        let redacted = secrets.redact_all(whole);
        let lines = Vec::from_iter(redacted.split(['\n', '\r']).filter(|line| !line.trim().is_empty()));
        let shown = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
        Error::conflict(match &shown[shown.ceil_char_boundary(shown.len().saturating_sub(SHOWN_BYTES))..] {
            "" => cause.to_owned(),
            shown => format!("{cause}. It printed last:\n{shown}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn explained(printed: &str, secret: &str) -> String {
        let (mut tail, mut secrets) = (Tail::default(), Secrets::default());
        secrets.note(secret);
        tail.read(printed.as_bytes()).await;
        tail.explain("failed", &secrets).to_string()
    }

    #[tokio::test]
    async fn shows_the_last_lines_and_no_part_of_a_secret_that_was_cut() {
        let lines = String::from_iter((1..=5000).map(|number| format!("line {number} pw\r\n")));
        let shown = explained(&lines, "pw").await;
        assert!(
            shown.starts_with("failed. It printed last:\nline 4991 [secret]\n") && shown.ends_with("5000 [secret]")
        );

        let long = "s".repeat(KEPT_BYTES) + "ecret";
        assert_eq!(explained(&format!("{long}\nend"), &long).await, "failed. It printed last:\nend");
        assert_eq!(explained(&long, &long).await, "failed");
    }
}
