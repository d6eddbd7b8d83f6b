//! How Kubernetes writes ages, selectors and long lists in a cell.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{list, or, text};
use crate::json::{Json, Kind};
use crate::kubernetes::columns::NONE;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

/// Up to each number of seconds, an age is written in one unit or in two.
const UNITS: [(i64, &[(i64, char)]); 9] = [
    (2 * MINUTE, &[(1, 's')]),
    (10 * MINUTE, &[(MINUTE, 'm'), (1, 's')]),
    (3 * HOUR, &[(MINUTE, 'm')]),
    (8 * HOUR, &[(HOUR, 'h'), (MINUTE, 'm')]),
    (2 * DAY, &[(HOUR, 'h')]),
    (8 * DAY, &[(DAY, 'd'), (HOUR, 'h')]),
    (2 * YEAR, &[(DAY, 'd')]),
    (8 * YEAR, &[(YEAR, 'y'), (DAY, 'd')]),
    (i64::MAX, &[(YEAR, 'y')]),
];

/// One that is negative comes of clocks that differ, and counts as none.
pub fn duration(duration: TimeDelta) -> String {
    let mut seconds = duration.num_seconds().max(0);
    let units = UNITS.iter().find(|(limit, _)| seconds < *limit).map_or(&[][..], |(_, units)| units);
    let mut words = String::new();
    for (length, letter) in units {
        if words.is_empty() || seconds >= *length {
            words += &format!("{}{letter}", seconds / length);
        }
        seconds %= length;
    }
    words
}

/// The members of an object of texts, by their names.
pub fn sorted(map: Option<Json<'_>>) -> BTreeMap<String, String> {
    map.into_iter().flat_map(Json::members).map(|(name, value)| (name.into_owned(), text(value, ""))).collect()
}

/// As `app=web,tier=db`.
pub fn labels(map: Option<Json<'_>>) -> String {
    or(Vec::from_iter(sorted(map).iter().map(|(name, value)| format!("{name}={value}"))).join(","), NONE)
}

/// A LabelSelector, as `-l` takes it. It is empty for one that matches all.
pub fn selector(selector: Option<Json<'_>>) -> String {
    let Some(selector) = selector.filter(|it| it.kind() == Kind::Object) else { return String::new() };
    let equal =
        sorted(selector.get("matchLabels")).into_iter().map(|(key, value)| (key.clone(), format!("{key}={value}")));
    let expressions = list(selector, "matchExpressions").map(|expression| {
        let key = text(expression, "key");
        let mut values = Vec::from_iter(list(expression, "values").map(|value| text(value, "")));
        values.sort_unstable();
        let words = match text(expression, "operator").as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        };
        (key, words)
    });
    let mut requirements = Vec::from_iter(equal.chain(expressions));
    requirements.sort_by(|a, b| a.0.cmp(&b.0));
    Vec::from_iter(requirements.into_iter().map(|(_, words)| words)).join(",")
}

/// The first few, and how many more there are.
pub fn some_of(all: Vec<String>, shown: usize, separator: &str) -> String {
    match all.split_at_checked(shown).filter(|(_, rest)| !rest.is_empty()) {
        Some((first, rest)) => format!("{} + {} more...", first.join(separator), rest.len()),
        None => all.join(separator),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_kubectls_units() {
        let seconds =
            [-5, 119, 120, 185, 600, 3 * HOUR + 60, 47 * HOUR, 2 * DAY + HOUR, 729 * DAY, 2 * YEAR + DAY, 9 * YEAR];
        let ages = seconds.map(|seconds| duration(TimeDelta::seconds(seconds)));
        assert_eq!(ages.join(" "), "0s 119s 2m 3m5s 10m 3h1m 47h 2d1h 729d 2y1d 9y");
    }
}
