//! Evaluates an expression against the text of an event, reading only the fields that it names.
//!
//! A step is about one byte that is read.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::order::Limit;
use super::{Binding, Literal, Node, Root, Selector, Test};
use crate::event::Event;
use crate::json::{Json, Kind};
use crate::work::{OutOfSteps, Steps};

/// What it costs to visit a node or an item, however small.
const STEPS_PER_VISIT: usize = 16;
/// What it costs to take a number or a time apart.
const STEPS_PER_COMPARISON: usize = 64;

type Outcome<T> = Result<T, OutOfSteps>;

pub fn matches(node: &Node, event: &Event, steps: &mut Steps) -> Outcome<bool> {
    Scope { event, items: Vec::new(), steps }.holds(node)
}

/// Whether any of the items gives `wanted`. It looks no further than that one.
fn any_is<T>(wanted: bool, items: impl Iterator<Item = T>, test: impl FnMut(T) -> Outcome<bool>) -> Outcome<bool> {
    Ok(items.map(test).find(|outcome| *outcome != Ok(!wanted)).transpose()?.is_some())
}

#[derive(Clone)]
enum Value<'a> {
    Text(Cow<'a, str>),
    Count(u64),
    Texts(&'a [String]),
    /// Anything but a string.
    Json(Json<'a>),
}

/// An element of an array with its number, or a member of an object with its key.
struct Item<'a> {
    key: Value<'a>,
    value: Value<'a>,
}

struct Scope<'a> {
    event: &'a Event,
    /// Where each enclosing `any` or `all` stands.
    items: Vec<Item<'a>>,
    steps: &'a mut Steps,
}

impl<'a> Scope<'a> {
    fn holds(&mut self, node: &Node) -> Outcome<bool> {
        self.steps.take(STEPS_PER_VISIT)?;
        Ok(match node {
            Node::Or(nodes) => any_is(true, nodes.iter(), |node| self.holds(node))?,
            Node::And(nodes) => !any_is(false, nodes.iter(), |node| self.holds(node))?,
            Node::Not(node) => !self.holds(node)?,
            Node::Test { selector, test, negated } => match self.select(selector)? {
                Some(value) => value.passes(test, self.steps)? != *negated,
                None => false,
            },
            Node::Each { selector, all, body } => {
                let Some(items) = self.select(selector)?.and_then(|value| value.items()) else {
                    return Ok(false);
                };
                let holds = |item| {
                    self.items.push(item);
                    let holds = self.holds(body);
                    self.items.pop();
                    holds
                };
                any_is(!all, items, holds)? != *all
            }
        })
    }

    /// It also pays for reading the value that it returns once.
    fn select(&mut self, selector: &Selector) -> Outcome<Option<Value<'a>>> {
        let event = self.event;
        let mut value = match selector.root {
            Root::Topic => Value::text(&event.topic),
            Root::Type => Value::text(&event.kind),
            Root::Key => Value::text(&event.key),
            Root::Namespace => Value::text(&event.namespace),
            Root::FilterKeys => Value::Texts(event.filter_keys.as_deref().unwrap_or_default()),
            Root::Index => Value::Count(event.index),
            Root::Payload => Value::json(event.payload.json()),
            Root::Bound(depth, binding) => match (binding, &self.items[depth]) {
                (Binding::Value, item) | (Binding::Sole, item @ Item { key: Value::Count(_), .. }) => {
                    item.value.clone()
                }
                (Binding::Key | Binding::Sole, item) => item.key.clone(),
            },
        };
        self.steps.take(value.size())?;
        for name in &selector.path {
            let inner = match value {
                Value::Json(json) => json.get(name).map(Value::json),
                Value::Texts(texts) => name.parse().ok().and_then(|at: usize| texts.get(at)).map(|it| Value::text(it)),
                Value::Text(_) | Value::Count(_) => None,
            };
            let Some(inner) = inner else { return Ok(None) };
            self.steps.take(inner.size())?;
            value = inner;
        }
        Ok(Some(value))
    }
}

impl<'a> Value<'a> {
    fn text(text: &'a str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    fn json(json: Json<'a>) -> Self {
        json.as_str().map_or(Self::Json(json), Self::Text)
    }

    fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Count(_) => 1,
            Self::Texts(texts) => texts.len() * STEPS_PER_VISIT,
            Self::Json(json) => json.text().len(),
        }
    }

    fn passes(&self, test: &Test, steps: &mut Steps) -> Outcome<bool> {
        Ok(match (test, self) {
            (Test::Equals(literal), _) => self.equals(literal),
            (Test::Orders(accepts, limit), _) => {
                steps.take(STEPS_PER_COMPARISON)?;
                self.order(limit).is_some_and(accepts)
            }
            (Test::Contains(literal), Self::Text(text)) => text.contains(&literal.text),
            (Test::Contains(literal), Self::Json(json)) if json.kind() == Kind::Object => {
                json.get(&literal.text).is_some()
            }
            (Test::Contains(literal), _) => any_is(true, self.items().into_iter().flatten(), |item| {
                steps.take(STEPS_PER_VISIT).map(|()| item.value.equals(literal))
            })?,
            (Test::Matches(pattern), Self::Text(text)) => pattern.is_match(text, steps)?,
            (Test::Empty, Self::Text(text)) => text.is_empty(),
            (Test::Empty, _) => self.items().is_some_and(|mut items| items.next().is_none()),
            (Test::Nil, Self::Json(json)) => json.kind() == Kind::Null,
            (Test::Nil, Self::Texts(texts)) => texts.is_empty(),
            (Test::Matches(_) | Test::Nil, _) => false,
        })
    }

    fn equals(&self, literal: &Literal) -> bool {
        match self {
            Self::Text(text) => *text == literal.text,
            Self::Count(count) => literal.text.parse() == Ok(*count),
            Self::Json(json) if json.kind() == Kind::Bool => json.text().eq_ignore_ascii_case(&literal.text),
            Self::Json(json) if json.kind() == Kind::Number => {
                literal.number.as_ref().is_some_and(|number| *number == json.to_canonical())
            }
            Self::Json(_) | Self::Texts(_) => false,
        }
    }

    fn order(&self, limit: &Limit) -> Option<Ordering> {
        match self {
            Self::Text(text) => limit.order_of_text(text),
            Self::Count(count) => limit.order_of_number(&count.to_string()),
            Self::Json(json) if json.kind() == Kind::Number => limit.order_of_number(json.text()),
            Self::Json(_) | Self::Texts(_) => None,
        }
    }

    /// The items of a collection. `null` is an empty one, since that is how Go writes those.
    fn items(&self) -> Option<Box<dyn Iterator<Item = Item<'a>> + 'a>> {
        let numbered = |(number, value)| Item { key: Value::Count(number), value };
        match *self {
            Self::Texts(texts) => Some(Box::new((0..).zip(texts.iter().map(|text| Value::text(text))).map(numbered))),
            Self::Json(json) if matches!(json.kind(), Kind::Array | Kind::Null) => {
                Some(Box::new((0..).zip(json.elements().map(Value::json)).map(numbered)))
            }
            Self::Json(json) if json.kind() == Kind::Object => Some(Box::new(
                json.members().map(|(key, value)| Item { key: Value::Text(key), value: Value::json(value) }),
            )),
            _ => None,
        }
    }
}
