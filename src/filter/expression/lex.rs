//! Splits an expression into words, strings and symbols.

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword, a dotted selector, a number or a bare value.
    Word(&'a str),
    Quoted(String),
    Symbol(&'a str),
    End,
}

pub fn in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '/')
}

/// Each token with its offset. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let offset = text.len() - rest.len();
        let (token, length) = if matches!(first, '"' | '`') {
            let (string, length) = quoted(rest).map_err(|message| error_at(text, offset, message))?;
            (Token::Quoted(string), length)
        } else if in_word(first) {
            let length = rest.find(|c| !in_word(c)).unwrap_or(rest.len());
            (Token::Word(&rest[..length]), length)
        } else {
            let is_pair = ["==", "!=", "<=", ">="].iter().any(|pair| rest.starts_with(pair));
            let length = if is_pair { 2 } else { first.len_utf8() };
            (Token::Symbol(&rest[..length]), length)
        };
        tokens.push((offset, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

/// Reads the string at the start of `text`: raw in backticks, or in quotes with JSON's escapes.
fn quoted(text: &str) -> Result<(String, usize), &'static str> {
    const UNCLOSED: &str = "the string is not closed";
    if let Some(raw) = text.strip_prefix('`') {
        let (string, _) = raw.split_once('`').ok_or(UNCLOSED)?;
        return Ok((string.to_owned(), string.len() + 2));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter();
    match strings.next() {
        Some(Ok(string)) => Ok((string, strings.byte_offset())),
        Some(Err(error)) if !error.is_eof() => {
            Err("the string has an unknown escape: double the backslash, or use `backticks`")
        }
        _ => Err(UNCLOSED),
    }
}

pub fn error_at(text: &str, offset: usize, message: impl std::fmt::Display) -> Error {
    Error::invalid(format!("at character {}: {message}", text[..offset].chars().count() + 1))
}
