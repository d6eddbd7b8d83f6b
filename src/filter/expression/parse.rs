//! The grammar, by recursive descent:
//!
//! ```text
//! or       = and { "or" and }
//! and      = unary { "and" unary }
//! unary    = "not" unary | "(" or ")" | each | test
//! each     = ( "any" | "all" ) selector "as" name [ "," name ] "{" or "}"
//! test     = value [ "not" ] "in" selector
//!          | selector ( ( "==" | "!=" | "<" | "<=" | ">" | ">=" ) value
//!                     | [ "not" ] ( "contains" | "matches" ) value
//!                     | "is" [ "not" ] ( "empty" | "nil" ) )
//! selector = name { "." name | "[" string "]" } | json-pointer
//! ```

use std::cmp::Ordering;
use std::sync::Arc;

use super::folding::folded_classes;
use super::lex::{self, Token};
use super::order::Limit;
use super::pattern::Pattern;
use super::{Binding, Literal, Node, Root, Selector, Test};
use crate::error::{Error, Result, excerpt};
use crate::event::limits;
use crate::json::{Json, Kind};

/// Also returns the memory of the patterns that nobody else had compiled.
pub fn parse(text: &str, payload_fields: Option<&[&str]>) -> Result<(Node, usize)> {
    let mut parser = Parser { text, payload_fields, tokens: lex::tokens(text)?, ..Parser::default() };
    let node = parser.or()?;
    match parser.peek(0) {
        Token::End => Ok((node, parser.new_pattern_bytes)),
        _ => Err(parser.expected("'and', 'or' or the end")),
    }
}

/// Reads text that is one selector.
pub fn selector(text: &str) -> Result<Selector> {
    let mut parser = Parser { text, tokens: lex::tokens(text)?, ..Parser::default() };
    let selector = parser.selector()?;
    match parser.peek(0) {
        Token::End => Ok(selector),
        _ => Err(parser.expected(r#"the end; write an odd name as in Payload["unit price"]"#)),
    }
}

#[derive(Default)]
struct Parser<'a> {
    text: &'a str,
    /// If given, these stand in place of the fields of an event.
    payload_fields: Option<&'a [&'a str]>,
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    /// The names bound by each enclosing `any` or `all`, outermost first.
    scopes: Vec<Vec<(&'a str, Binding)>>,
    pattern_bytes: usize,
    new_pattern_bytes: usize,
    folded_classes: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Result<Node> {
        self.list("or", Self::and, Node::Or)
    }

    fn and(&mut self) -> Result<Node> {
        self.list("and", Self::unary, Node::And)
    }

    fn list(
        &mut self,
        separator: &str,
        item: fn(&mut Self) -> Result<Node>,
        join: fn(Vec<Node>) -> Node,
    ) -> Result<Node> {
        let mut nodes = vec![item(self)?];
        while self.take(separator) {
            nodes.push(item(self)?);
        }
        nodes.shrink_to_fit();
        Ok(if nodes.len() == 1 { nodes.remove(0) } else { join(nodes) })
    }

    fn unary(&mut self) -> Result<Node> {
        if self.depth == limits::EXPRESSION_DEPTH {
            return Err(
                self.error(self.next, format_args!("nesting is deeper than the limit of {} levels", self.depth))
            );
        }
        self.depth += 1;
        let node = if self.is(1, "in") || self.is(1, "not") && self.is(2, "in") {
            self.value_in_selector()?
        } else if self.take("not") {
            Node::Not(Box::new(self.unary()?))
        } else if self.take("(") {
            let node = self.or()?;
            self.expect(")")?;
            node
        } else if self.is(0, "any") || self.is(0, "all") {
            self.each()?
        } else {
            self.test()?
        };
        self.depth -= 1;
        Ok(node)
    }

    fn each(&mut self) -> Result<Node> {
        let all = self.is(0, "all");
        self.next += 1;
        let start = self.next;
        let selector = self.selector()?;
        // Loops that only go deeper visit each value once. Others would multiply, and could say
        // nothing more, since no test compares two fields.
        if !self.scopes.is_empty() && !matches!(selector.root, Root::Bound(depth, _) if depth + 1 == self.scopes.len())
        {
            return Err(self.error(start, "an inner any or all must go over part of the outer one's element"));
        }
        self.expect("as")?;
        let first = self.word("a name")?;
        let names = if self.take(",") {
            vec![(first, Binding::Key), (self.word("a name")?, Binding::Value)]
        } else {
            vec![(first, Binding::Sole)]
        };
        self.expect("{")?;
        self.scopes.push(names);
        let body = Box::new(self.or()?);
        self.scopes.pop();
        self.expect("}")?;
        Ok(Node::Each { selector, all, body })
    }

    fn value_in_selector(&mut self) -> Result<Node> {
        let test = Test::Contains(self.literal()?);
        let negated = self.take("not");
        self.expect("in")?;
        Ok(Node::Test { selector: self.selector()?, test, negated })
    }

    fn test(&mut self) -> Result<Node> {
        let selector = self.selector()?;
        let (negated, test) = if self.take("==") {
            (false, Test::Equals(self.literal()?))
        } else if self.take("!=") {
            (true, Test::Equals(self.literal()?))
        } else if let Some(accepts) = self.comparison() {
            (false, Test::Orders(accepts, Limit::new(self.literal()?.text)))
        } else if self.take("is") {
            match self.take("not") {
                negated if self.take("empty") => (negated, Test::Empty),
                negated if self.take("nil") => (negated, Test::Nil),
                _ => return Err(self.expected("'empty' or 'nil'")),
            }
        } else {
            match self.take("not") {
                negated if self.take("contains") => (negated, Test::Contains(self.literal()?)),
                negated if self.take("matches") => (negated, Test::Matches(self.pattern()?)),
                _ => return Err(self.expected("an operator (==, !=, <, <=, >, >=, in, contains, matches, is)")),
            }
        };
        Ok(Node::Test { selector, test, negated })
    }

    fn comparison(&mut self) -> Option<fn(Ordering) -> bool> {
        let accepts = match self.peek(0) {
            Token::Symbol("<") => Ordering::is_lt,
            Token::Symbol("<=") => Ordering::is_le,
            Token::Symbol(">") => Ordering::is_gt,
            Token::Symbol(">=") => Ordering::is_ge,
            _ => return None,
        };
        self.next += 1;
        Some(accepts)
    }

    fn selector(&mut self) -> Result<Selector> {
        let start = self.next;
        let mut path: Vec<String> = match self.peek(0) {
            Token::Word(word) => word.split('.').map(String::from).collect(),
            Token::Quoted(pointer) if pointer.starts_with('/') => {
                pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            _ => return Err(self.expected("a field, such as Payload.Job.Status")),
        };
        self.next += 1;
        while self.take("[") {
            path.push(self.literal()?.text);
            self.expect("]")?;
            if let Token::Word(word) = self.peek(0)
                && let Some(steps) = word.strip_prefix('.')
            {
                path.extend(steps.split('.').map(String::from));
                self.next += 1;
            }
        }
        if let Some(fields) = self.payload_fields.filter(|_| !matches!(self.root(&path[0]), Some(Root::Bound(..)))) {
            if !fields.contains(&path[0].as_str()) {
                return Err(
                    self.error(start, format_args!("{} is not one of {}", excerpt(&path[0]), fields.join(", ")))
                );
            }
            return Ok(Selector { root: Root::Payload, path });
        }
        let name = path.remove(0);
        let root = self.root(&name).ok_or_else(|| {
            let fields = "Topic, Type, Key, Namespace, FilterKeys, Index, Payload";
            self.error(start, format_args!("{} is not a field of an event ({fields})", excerpt(&name)))
        })?;
        Ok(Selector { root, path })
    }

    fn root(&self, name: &str) -> Option<Root> {
        let bound = self.scopes.iter().enumerate().rev().find_map(|(depth, names)| {
            names.iter().find(|(bound, _)| *bound == name).map(|(_, binding)| Root::Bound(depth, *binding))
        });
        bound.or(match name {
            "Topic" => Some(Root::Topic),
            "Type" => Some(Root::Type),
            "Key" => Some(Root::Key),
            "Namespace" => Some(Root::Namespace),
            "FilterKeys" => Some(Root::FilterKeys),
            "Index" => Some(Root::Index),
            "Payload" => Some(Root::Payload),
            _ => None,
        })
    }

    fn literal(&mut self) -> Result<Literal> {
        let text = match self.peek(0) {
            Token::Word(word) => (*word).to_owned(),
            Token::Quoted(text) => text.clone(),
            _ => return Err(self.expected("a value")),
        };
        self.next += 1;
        let number = serde_json::from_str(&text).ok().map(Json::new).filter(|json| json.kind() == Kind::Number);
        Ok(Literal { number: number.map(Json::to_canonical), text })
    }

    fn pattern(&mut self) -> Result<Arc<Pattern>> {
        let start = self.next;
        let text = self.literal()?.text;
        self.folded_classes += folded_classes(&text);
        if self.folded_classes > limits::FOLDED_CLASSES {
            let limit = limits::FOLDED_CLASSES;
            return Err(
                self.error(start, format_args!("the patterns are past the limit of {limit} wide classes with (?i)"))
            );
        }
        let pattern = Pattern::shared(&text, limits::PATTERN_BYTES.saturating_sub(self.pattern_bytes));
        let pattern = pattern.map_err(|cause| self.error(start, format_args!("the pattern is invalid: {cause}")))?;
        self.pattern_bytes += pattern.size();
        if Arc::strong_count(&pattern) == 1 {
            self.new_pattern_bytes += pattern.size();
        }
        Ok(pattern)
    }

    fn word(&mut self, what: &str) -> Result<&'a str> {
        let Token::Word(word) = *self.peek(0) else {
            return Err(self.expected(what));
        };
        self.next += 1;
        Ok(word)
    }

    fn peek(&self, ahead: usize) -> &Token<'a> {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(_, token)| token)
    }

    fn is(&self, ahead: usize, keyword: &str) -> bool {
        matches!(self.peek(ahead), Token::Word(text) | Token::Symbol(text) if *text == keyword)
    }

    fn take(&mut self, keyword: &str) -> bool {
        let found = self.is(0, keyword);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, keyword: &str) -> Result<()> {
        if self.take(keyword) { Ok(()) } else { Err(self.expected(&format!("'{keyword}'"))) }
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.peek(0) {
            Token::Word(text) | Token::Symbol(text) => excerpt(text),
            Token::Quoted(text) => format!("the string {}", excerpt(text)),
            Token::End => "the end".to_owned(),
        };
        self.error(self.next, format_args!("expected {what}, found {found}"))
    }

    fn error(&self, token: usize, message: impl std::fmt::Display) -> Error {
        lex::error_at(self.text, self.tokens[token].0, message)
    }
}
