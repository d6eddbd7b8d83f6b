//! Evaluates an expression against the text of an event, reading only the fields that it names.

use std::borrow::Cow;

use super::{Binding, Literal, Node, Root, Selector, Test};
use crate::event::Event;
use crate::json::{Json, Kind};

pub fn matches(node: &Node, event: &Event) -> bool {
    Scope { event, items: Vec::new() }.holds(node)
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
}

impl<'a> Scope<'a> {
    fn holds(&mut self, node: &Node) -> bool {
        match node {
            Node::Or(nodes) => nodes.iter().any(|node| self.holds(node)),
            Node::And(nodes) => nodes.iter().all(|node| self.holds(node)),
            Node::Not(node) => !self.holds(node),
            Node::Test { selector, test, negated } => {
                self.select(selector).is_some_and(|value| value.passes(test) != *negated)
            }
            Node::Each { selector, all, body } => {
                let Some(mut items) = self.select(selector).and_then(|value| value.items()) else {
                    return false;
                };
                let holds = |item| {
                    self.items.push(item);
                    let holds = self.holds(body);
                    self.items.pop();
                    holds
                };
                if *all { items.all(holds) } else { items.any(holds) }
            }
        }
    }

    fn select(&self, selector: &Selector) -> Option<Value<'a>> {
        let event = self.event;
        let root = match selector.root {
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
        selector.path.iter().try_fold(root, |value, step| match value {
            Value::Json(json) => json.get(step).map(Value::json),
            Value::Texts(texts) => texts.get(step.parse::<usize>().ok()?).map(|text| Value::text(text)),
            Value::Text(_) | Value::Count(_) => None,
        })
    }
}

impl<'a> Value<'a> {
    fn text(text: &'a str) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    fn json(json: Json<'a>) -> Self {
        json.as_str().map_or(Self::Json(json), Self::Text)
    }

    fn passes(&self, test: &Test) -> bool {
        match (test, self) {
            (Test::Equals(literal), _) => self.equals(literal),
            (Test::Contains(literal), Self::Text(text)) => text.contains(&literal.text),
            (Test::Contains(literal), Self::Json(json)) if json.kind() == Kind::Object => {
                json.get(&literal.text).is_some()
            }
            (Test::Contains(literal), _) => {
                self.items().is_some_and(|mut items| items.any(|item| item.value.equals(literal)))
            }
            (Test::Matches(pattern), Self::Text(text)) => pattern.is_match(text),
            (Test::Empty, Self::Text(text)) => text.is_empty(),
            (Test::Empty, _) => self.items().is_some_and(|mut items| items.next().is_none()),
            (Test::Nil, Self::Json(json)) => json.kind() == Kind::Null,
            (Test::Nil, Self::Texts(texts)) => texts.is_empty(),
            (Test::Matches(_) | Test::Nil, _) => false,
        }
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
