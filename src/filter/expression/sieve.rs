//! The text that an event must have if an expression is to hold for it.

use super::{Literal, Node, Root, Selector, Test};
use crate::filter::sieve::Sieve;

/// Returns `None` if the node can hold whatever the text is.
pub fn of(node: &Node) -> Option<Sieve> {
    match node {
        Node::Or(nodes) => nodes.iter().map(of).collect::<Option<_>>().map(Sieve::Any),
        Node::And(nodes) => Sieve::all(nodes.iter().filter_map(of)),
        Node::Not(_) => None,
        // `all` holds for an empty collection, whatever its body asks.
        Node::Each { selector, all, body } => {
            Sieve::all(member(selector).map(|it| Sieve::word(&it)).into_iter().chain(of(body).filter(|_| !all)))
        }
        Node::Test { selector, test, negated } => {
            let is_searched = matches!(selector.root, Root::Key | Root::FilterKeys | Root::Payload | Root::Bound(..));
            let text = match test {
                Test::Equals(literal) | Test::Contains(literal) if is_searched && !negated => only_text(literal),
                _ => None,
            };
            match (member(selector), text, test) {
                // A payload has no white space between a name and its value.
                (Some(member), Some(text), Test::Equals(_)) => Some(Sieve::word(&format!("{member}\"{text}\""))),
                (member, text, _) => Sieve::all(text.into_iter().chain(member.as_deref()).map(Sieve::word)),
            }
        }
    }
}

/// How the selected field starts in JSON, unless it may be an array's element. A missing field passes no test.
fn member(selector: &Selector) -> Option<String> {
    selector.path.last().filter(|name| name.parse::<usize>().is_err()).map(|name| format!("\"{name}\":"))
}

/// The literal's text, if it equals nothing but a string. A number has many spellings, and an index is in no text.
fn only_text(Literal { text, number }: &Literal) -> Option<&str> {
    let is_bool = ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    (number.is_none() && text.parse::<u64>().is_err() && !is_bool).then_some(text)
}
