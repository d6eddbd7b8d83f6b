//! Cuts the text of a policy into tokens.

use std::sync::LazyLock;

use regex::Regex;

use crate::error::{Error, Result, excerpt};

/// White space and comments. As in Nomad, only a line feed ends a comment.
static SPACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A(?:\s+|(?:#|//)[^\n]*|(?s:/\*.*?\*/))*"));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A[\p{XID_Continue}.+-]+"));
static OPERATOR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A(?:==|=>|>=?|&&|\|\||::|/)"));
static HEREDOC: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A<<-?(\w+)\r?\n"));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"\A(?:\\[abfnrtv\\"/]|\\[0-7]{3}|\\x[[:xdigit:]]{2}|\\U[[:xdigit:]]{8}|(?:\\u[[:xdigit:]]{4})+)"#)
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    /// A bracket, `=`, `:` or a comma.
    Mark(char),
    /// A name or a number.
    Word(&'a str),
    /// A string in quotes, or a heredoc.
    Text(String),
    /// One of HCL 2's.
    Operator,
    End,
}

pub struct Tokens<'a> {
    rest: &'a str,
    /// Of the start of `rest`.
    line: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1 }
    }

    /// The next token, and the line on which it starts.
    pub fn read(&mut self) -> Result<(Token<'a>, usize)> {
        self.take(&SPACE);
        let line = self.line;
        self.token().map(|token| (token, line)).map_err(|error| error.about(format_args!("line {line}")))
    }

    fn token(&mut self) -> Result<Token<'a>> {
        let Some(first) = self.rest.chars().next() else { return Ok(Token::End) };
        if self.rest.starts_with("/*") {
            Err(Error::invalid("the comment has no closing */"))
        } else if first == '"' {
            self.quoted().map(Token::Text)
        } else if self.take(&OPERATOR).is_some() {
            Ok(Token::Operator)
        } else if "{}[]()=:,".contains(first) {
            self.advance(1);
            Ok(Token::Mark(first))
        } else if let Some(word) = self.take(&WORD) {
            Ok(Token::Word(word))
        } else if let Some(opening) = self.take(&HEREDOC) {
            self.heredoc(opening.trim_start_matches(['<', '-']).trim_end()).map(Token::Text)
        } else {
            let advice = match first {
                _ if first.is_control() || first == '`' => "remove it",
                ';' => "put a space or a new line between items",
                _ => "put names and values in straight double quotes",
            };
            Err(Error::invalid(format!("{first:?} has no meaning here: {advice}")))
        }
    }

    /// Inside `${…}`, a quote does not end the string.
    fn quoted(&mut self) -> Result<String> {
        self.advance(1);
        let mut text = String::new();
        let mut braces = 0_usize;
        let mut before = '"';
        while let Some(next) = self.rest.chars().next() {
            match next {
                '\\' => {
                    text += &self.escape()?;
                    before = next;
                    continue;
                }
                '"' if braces == 0 => {
                    self.advance(1);
                    return Ok(text);
                }
                '{' if braces > 0 || before == '$' => braces += 1,
                '}' => braces = braces.saturating_sub(1),
                _ => {}
            }
            text += self.advance(next.len_utf8());
            before = next;
        }
        Err(Error::invalid("the text has no closing quote"))
    }

    /// Takes Go's escapes and JSON's.
    fn escape(&mut self) -> Result<String> {
        let Some(escape) = self.take(&ESCAPE) else {
            let start = String::from_iter(self.rest.chars().take(2));
            return Err(Error::invalid(format!("{} starts no escape: write a backslash twice", excerpt(&start))));
        };
        let code = |digits, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
        let character = match escape.as_bytes()[1] {
            b'a' => Some('\x07'),
            b'v' => Some('\x0b'),
            b'0'..=b'7' => code(&escape[1..], 8),
            b'x' | b'U' => code(&escape[2..], 16),
            _ => return Ok(crate::json::unquote(&format!("\"{escape}\"")).into_owned()),
        };
        Ok(character.unwrap_or(char::REPLACEMENT_CHARACTER).into())
    }

    fn heredoc(&mut self, anchor: &str) -> Result<String> {
        let mut length = 0;
        for line in self.rest.split_inclusive('\n') {
            if line.trim() == anchor {
                return Ok(self.advance(length + line.len())[..length].to_owned());
            }
            length += line.len();
        }
        Err(Error::invalid(format!("the heredoc has no closing {}", excerpt(anchor))))
    }

    fn take(&mut self, pattern: &Regex) -> Option<&'a str> {
        pattern.find(self.rest).map(|found| found.end()).map(|length| self.advance(length))
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.line += taken.matches('\n').count();
        taken
    }
}
