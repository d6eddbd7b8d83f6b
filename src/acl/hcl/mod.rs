//! Parses the first version of HCL, in which Nomad's policies are written, and its JSON form.
//!
//! A document is a list of items. Line ends mean nothing, and commas between items are optional:
//!
//! ```text
//! namespace "prod" { policy = "read", capabilities = ["read-logs"] }
//! {"namespace": {"prod": {"policy": "read"}}}
//! ```
//!
//! Release 0.1.0 read HCL 2, and the policies that it stored must still load. So `null`, parentheses and `:` are
//! taken too, and any other expression of HCL 2 is passed over as [`Value::Other`].

mod tokens;

use std::collections::HashSet;

use self::tokens::{Token, Tokens};
use crate::error::{Error, Result, excerpt};

/// The parser calls itself at each bracket.
const MAX_DEPTH: usize = 16;
/// Stands for a key that is an expression of HCL 2.
const COMPUTED_KEY: &str = "${…}";

/// `key "label" { … }`, `key = value`, or `"key": value`. Several items may have the same key.
#[derive(Debug)]
pub struct Item {
    pub key: String,
    pub labels: Vec<String>,
    pub value: Value,
    pub line: usize,
}

#[derive(Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Value>),
    /// The body of a block, which follows its key and labels directly.
    Block(Vec<Item>),
    /// What stands in braces after `=` or `:`, or in a list.
    Object(Vec<Item>),
    /// A number, a boolean, a bare word or an expression. No rule has a use for those.
    Other,
}

/// What becomes of a key that is assigned twice in one [`Value::Object`] of HCL.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeats {
    Refused,
    LastCounts,
}

pub fn parse(text: &str, repeats: Repeats) -> Result<Vec<Item>> {
    let mut parser = Parser { tokens: Tokens::new(text), next: Token::End, line: 1, depth: 0, is_json: false, repeats };
    parser.advance()?;
    parser.is_json = parser.next == Token::Mark('{');
    let items = if parser.is_json { parser.nested('}', Parser::items)? } else { parser.items()? };
    if parser.next == Token::End { Ok(items) } else { Err(parser.expected("the name of a block, or the end")) }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    next: Token<'a>,
    /// Of the next token.
    line: usize,
    depth: usize,
    is_json: bool,
    repeats: Repeats,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Result<Token<'a>> {
        let (next, line) = self.tokens.read()?;
        self.line = line;
        Ok(std::mem::replace(&mut self.next, next))
    }

    fn expected(&self, what: &str) -> Error {
        let found = match &self.next {
            Token::Mark(mark) => format!("'{mark}'"),
            Token::Word(word) => excerpt(word),
            Token::Text(text) => format!("the text {}", excerpt(text)),
            Token::Operator => "an operator".to_owned(),
            Token::End => "the end".to_owned(),
        };
        Error::invalid(format!("line {}: expected {what}, and found {found}", self.line))
    }

    /// Reads what stands between the next token, which is an opening bracket, and `close`.
    fn nested<T>(&mut self, close: char, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let opened = self.line;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::invalid(format!("line {opened}: they may be at most {MAX_DEPTH} levels deep")));
        }
        self.advance()?;
        let inside = read(self)?;
        if self.next != Token::Mark(close) {
            return Err(self.expected(&format!("'{close}' to close the bracket of line {opened}")));
        }
        self.depth -= 1;
        self.advance().map(|_| inside)
    }

    /// Reads up to a closing bracket or the end, and passes over the commas.
    fn sequence<T>(&mut self, read: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            match self.next {
                Token::End | Token::Mark('}' | ']' | ')') => return Ok(all),
                Token::Mark(',') => _ = self.advance()?,
                _ => all.push(read(self)?),
            }
        }
    }

    fn items(&mut self) -> Result<Vec<Item>> {
        self.sequence(Self::item)
    }

    fn item(&mut self) -> Result<Item> {
        let line = self.line;
        let key = match self.next {
            Token::Mark('(') => match self.term()? {
                Value::Text(key) => key,
                _ => COMPUTED_KEY.to_owned(),
            },
            _ => self.name()?.ok_or_else(|| self.expected("a name"))?,
        };
        let mut labels = Vec::new();
        while let Some(label) = self.name()? {
            labels.push(label);
        }
        let value = match self.next {
            Token::Mark('{') => Value::Block(self.nested('}', Self::items)?),
            Token::Mark('=' | ':') if labels.is_empty() => {
                self.advance()?;
                self.value()?
            }
            _ => {
                let marks = if labels.is_empty() { "'=' or '{'" } else { "'{'" };
                return Err(self.expected(&format!("{marks} after {} of line {line}", excerpt(&key))));
            }
        };
        Ok(Item { key, labels, value, line })
    }

    fn name(&mut self) -> Result<Option<String>> {
        let name = match &mut self.next {
            Token::Word(word) => (*word).to_owned(),
            Token::Text(text) => std::mem::take(text),
            _ => return Ok(None),
        };
        self.advance().map(|_| Some(name))
    }

    fn value(&mut self) -> Result<Value> {
        let mut value = self.term()?;
        // Only an expression of HCL 2 goes on after its first term.
        loop {
            match self.next {
                Token::Operator => _ = self.advance()?,
                Token::Mark('(' | '[') => {}
                Token::Word(word) if word.starts_with('.') => {}
                _ => return Ok(value),
            }
            value = self.term().map(|_| Value::Other)?;
        }
    }

    fn term(&mut self) -> Result<Value> {
        let value = match &mut self.next {
            Token::Mark('{') => return self.nested('}', |parser| parser.unless_loop(Self::object)),
            Token::Mark('[') => {
                return self.nested(']', |parser| parser.unless_loop(|it| it.sequence(Self::value).map(Value::List)));
            }
            Token::Mark('(') => {
                let inside = self.nested(')', |parser| parser.sequence(Self::value))?;
                return Ok(<[Value; 1]>::try_from(inside).map_or(Value::Other, |[value]| value));
            }
            Token::Text(text) => Value::Text(std::mem::take(text)),
            Token::Word("null") => Value::Null,
            Token::Word(_) => Value::Other,
            _ => return Err(self.expected("a value")),
        };
        self.advance().map(|_| value)
    }

    /// In JSON, each member is a block of its own, whatever its name.
    fn object(&mut self) -> Result<Value> {
        let mut seen = HashSet::new();
        let mut items = Vec::new();
        for item in self.items()?.into_iter().rev() {
            if self.is_json || matches!(item.value, Value::Block(_)) || seen.insert(item.key.clone()) {
                items.push(item);
            } else if self.repeats == Repeats::Refused {
                return Err(Error::invalid(format!("line {}: {} is set again later", item.line, excerpt(&item.key))));
            }
        }
        items.reverse();
        Ok(Value::Object(items))
    }

    /// Passes over the inside of `[for …]` and `{for …}`, and leaves any other to `read`.
    fn unless_loop(&mut self, read: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        if self.next != Token::Word("for") {
            return read(self);
        }
        let pass = |parser: &mut Self| match parser.next {
            Token::Mark('=' | ':') | Token::Operator => parser.advance().map(drop),
            _ => parser.term().map(drop),
        };
        self.sequence(pass).map(|_| Value::Other)
    }
}
