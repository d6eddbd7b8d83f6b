//! Nomad's filter language (that of go-bexpr), evaluated over an event. `docs/reference/filters.md` is the
//! reference.

mod eval;
mod field;
mod folding;
mod lex;
mod order;
mod parse;
mod pattern;
mod sieve;

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

#[cfg(feature = "server")]
pub use self::field::{Field, Origin};
use self::order::Limit;
use self::pattern::Pattern;
use super::sieve::Sieve;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, limits};
use crate::work::{OutOfSteps, Steps};

/// Patterns of this size take no more than their reader does, and so always have room.
const SMALL_PATTERN_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    root: Arc<Node>,
    /// The memory of the patterns that nobody else had compiled.
    new_pattern_bytes: usize,
}

#[derive(Debug)]
enum Node {
    Or(Vec<Node>),
    And(Vec<Node>),
    Not(Box<Node>),
    /// Unlike [`Node::Not`], `negated` leaves a missing field unmatched.
    Test {
        selector: Selector,
        test: Test,
        negated: bool,
    },
    /// `any` or `all`.
    Each {
        selector: Selector,
        all: bool,
        body: Box<Node>,
    },
}

#[derive(Debug)]
enum Test {
    Equals(Literal),
    /// Holds if the function accepts how the field stands to the limit.
    Orders(fn(Ordering) -> bool, Limit),
    Contains(Literal),
    Matches(Arc<Pattern>),
    Empty,
    Nil,
}

/// A value has no type of its own: it takes that of the field it is compared with.
#[derive(Debug)]
struct Literal {
    text: String,
    /// Its canonical form, if it reads as a number.
    number: Option<Vec<u8>>,
}

#[derive(Debug)]
struct Selector {
    root: Root,
    path: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
enum Root {
    Topic,
    Type,
    Key,
    Namespace,
    FilterKeys,
    Index,
    Payload,
    /// A name bound by the `any` or `all` at this depth.
    Bound(usize, Binding),
}

#[derive(Clone, Copy, Debug)]
enum Binding {
    /// The only name: an array's element, or an object's key.
    Sole,
    Key,
    Value,
}

impl Expression {
    /// An expression whose names are these fields of the payload, and not those of the event.
    pub fn over_payload(text: &str, fields: &[&str]) -> Result<Self> {
        Self::parse(text, Some(fields))
    }

    /// The topics that it asks for by name, as in `Topic == "Job"`.
    pub fn topics(&self) -> Vec<&str> {
        let mut topics = Vec::new();
        let mut open = vec![&*self.root];
        while let Some(node) = open.pop() {
            match node {
                Node::Or(nodes) | Node::And(nodes) => open.extend(nodes),
                Node::Test {
                    selector: Selector { root: Root::Topic, .. },
                    test: Test::Equals(topic),
                    negated: false,
                } => {
                    topics.extend(limits::check_name(&topic.text).is_ok().then_some(topic.text.as_str()));
                }
                _ => {}
            }
        }
        topics
    }

    fn parse(text: &str, payload_fields: Option<&[&str]>) -> Result<Self> {
        if text.len() > limits::EXPRESSION_BYTES {
            return Err(Error::invalid(format!(
                "is {} bytes long, and the limit is {}",
                text.len(),
                limits::EXPRESSION_BYTES
            )));
        }
        let (root, new_pattern_bytes) = parse::parse(text, payload_fields)?;
        Ok(Self { text: text.to_owned(), root: Arc::new(root), new_pattern_bytes })
    }

    /// Refuses a reader's expression whose patterns do not fit beside those that are in use.
    pub fn check_room(&self) -> Result<()> {
        if self.new_pattern_bytes > SMALL_PATTERN_BYTES && pattern::compiled_bytes() > limits::ALL_PATTERN_BYTES {
            let limit = limits::ALL_PATTERN_BYTES / limits::MIB;
            let message = format!("the patterns of this server's readers have their limit of {limit} MiB");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        Ok(())
    }

    /// Judges one event by itself. Fails if that is past the limit of steps.
    pub fn matches(&self, event: &Event) -> Result<bool> {
        let limit = limits::filter_steps(event.size());
        self.matches_within(event, &mut Steps::new(limit)).map_err(|OutOfSteps| too_costly(limit))
    }

    pub(super) fn sieve(&self) -> Option<Sieve> {
        sieve::of(&self.root)
    }

    pub(super) fn matches_within(&self, event: &Event, steps: &mut Steps) -> Result<bool, OutOfSteps> {
        eval::matches(&self.root, event, steps)
    }
}

pub fn too_costly(limit: u64) -> Error {
    Error::invalid(format!("the filter is past the limit of {limit} steps: simplify its patterns and its loops"))
}

impl FromStr for Expression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, None)
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, expected: bool) {
        let payload = r#"{"Status":"failed","Count":3,"Big":9007199254740993,"Ratio":0.5,"Ok":true,"None":null,
            "Tags":["a","b",7],"Empty":[],"Meta":{"os.name":"debian","a/b":"\u00e9\"","":""},
            "Tasks":{"app":{"Events":[{"Code":0},{"Code":137}]},"log":{"Events":[]}}}"#;
        let mut event = Event::new("Allocation", "PlanResult", "id-1")
            .with_filter_keys(["web"])
            .with_payload(payload.parse().unwrap());
        event.index = 42;
        assert_eq!(text.parse::<Expression>().unwrap().matches(&event), Ok(expected), "{text}");
    }

    #[test]
    fn matching_expressions() {
        for text in [
            r#"Payload.Status == "failed""#,
            "Payload.Status==failed",
            "Payload.Status != `running`",
            "Payload.Count == 3",
            r#"Payload.Count == "3""#,
            "Payload.Ratio == 0.50",
            "Payload.Count != -3",
            "Payload.Big == 9007199254740993",
            "Payload.Ok == true",
            "Payload.Ok != false",
            "Index == 42",
            r#"Payload.Meta["os.name"] == debian"#,
            r#""/Payload/Meta/a~1b" == "\u00e9\"""#,
            "Payload.Tags.1 == b",
            "a in Payload.Tags",
            "7 in Payload.Tags",
            r#""c" not in Payload.Tags"#,
            "FilterKeys contains web",
            "FilterKeys.0 == web",
            r#"Payload.Meta contains "os.name""#,
            "Payload.Status contains ail",
            "Topic not contains Job",
            r#"Key matches "^id-[0-9]+$""#,
            r"Key matches `\d`",
            r#"Key not matches "^1""#,
            "Namespace is empty",
            "Payload.None is empty",
            "Payload.Empty is empty",
            "Payload.Meta is not empty",
            "Payload.None is nil",
            "Payload.Count is not nil",
            "Payload.None != 1",
            "not Payload.Missing == 1",
            "Topic == Job and Key == x or Type == PlanResult",
            "not Topic == Job and not (Index == 1 or Index == 2)",
            "any Payload.Tags as tag { tag == b }",
            "all Payload.Empty as x { x == 1 }",
            "any Payload.Tags as i, tag { i == 2 and tag == 7 }",
            "any Payload.Tasks as name { name == log }",
            "any Payload.Tasks as _, task { any task.Events as e { e.Code == 137 and Index == 42 } }",
            "all FilterKeys as k { k matches `^w` }",
        ] {
            check(text, true);
        }
    }

    #[test]
    fn failing_expressions() {
        for text in [
            "Payload.Status == Failed",
            "Payload.Big == 9007199254740992",
            "Payload.Count == three",
            "Payload.Tags == a",
            "we in FilterKeys",
            "debian in Payload.Meta",
            "Payload.Count is empty",
            "Topic == Job and (Key == x or Type == PlanResult)",
            "any Payload.Empty as x { x == 1 }",
            "all Payload.Tasks as _, task { task.Events is not empty }",
        ] {
            check(text, false);
        }
    }

    #[test]
    fn a_missing_field_matches_no_operator() {
        for operator in [
            "== 1",
            "!= 1",
            "< 1",
            ">= 1",
            "contains a",
            "not contains a",
            "matches a",
            "not matches a",
            "is empty",
            "is not empty",
            "is nil",
        ] {
            check(&format!("Payload.Missing.Deeper {operator}"), false);
            check(&format!("Topic.Deeper {operator}"), false);
        }
        check("all Payload.Missing as x { x == 1 }", false);
    }

    #[test]
    fn a_loop_pays_for_what_it_reads_again() {
        let payload = format!(r#"{{"List":[{}0],"Last":1}}"#, "0,".repeat(20_000));
        let event = Event::new("Test", "", "").with_payload(payload.parse().unwrap());
        let run = |text: &str| text.parse::<Expression>().unwrap().matches_within(&event, &mut Steps::new(5_000_000));
        assert_eq!(run("any Payload.List as x { x == 2 }"), Ok(false));
        assert_eq!(run("any Payload.List as x { Payload.Last == 2 }"), Err(OutOfSteps));
    }

    #[test]
    fn errors_say_where_and_what() {
        for (text, expected) in [
            (
                "Topic = Job",
                "at character 7: expected an operator (==, !=, <, <=, >, >=, in, contains, matches, is), found \"=\"",
            ),
            ("Topic == ", "at character 10: expected a value, found the end"),
            ("(Topic == Job", "at character 14: expected ')', found the end"),
            ("Topic == Job AND Key == a", "at character 14: expected 'and', 'or' or the end, found \"AND\""),
            ("Key == \"é", "at character 8: the string is not closed"),
            (
                "Key matches \"\\d\"",
                "at character 13: the string has an unknown escape: double the backslash, or use `backticks`",
            ),
            ("Key matches `(`", "at character 13: the pattern is invalid: unclosed group"),
            (
                "Status == a",
                "at character 1: \"Status\" is not a field of an event (Topic, Type, Key, Namespace, FilterKeys, Index, Payload)",
            ),
            (
                "any Payload as a { any Payload as b { b == 1 } }",
                "at character 24: an inner any or all must go over part of the outer one's element",
            ),
        ] {
            assert_eq!(text.parse::<Expression>().unwrap_err().to_string(), expected, "{text}");
        }
        let large = |count| vec![r"Key matches `\w{20}`"; count].join(" or ").parse::<Expression>();
        assert!(large(1).is_ok() && large(100).unwrap_err().to_string().contains("past the limit of 4 MiB"));
        let folded = format!("Key matches `(?i){}`", r"\p{Any}".repeat(570)).parse::<Expression>().unwrap_err();
        assert!(folded.to_string().contains("the limit of 32 wide classes"), "{folded}");
        let deep = "(".repeat(2000).parse::<Expression>().unwrap_err();
        assert!(deep.to_string().contains("deeper than the limit of 32"), "{deep}");
    }
}
