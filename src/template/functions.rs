//! The functions that templates can call. Each that makes text pays for it first. Times are RFC 3339 text, and a
//! Secret's bytes are text too. No error of Sprig's functions quotes a value.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use gotmpl::{FuncMap, Template, TemplateError, Value as Go};
use serde::{Serialize, Serializer};

use super::NOT_TEXT;
use super::budget::Budget;
use super::{dates, tree};
use crate::event::time;

type OfTexts = fn(&[String]) -> Option<String>;

/// Sprig's functions from texts to a text, each with the number of its arguments.
const SPRIG: [(&str, usize, OfTexts); 17] = [
    ("toString", 1, |it| Some(it[0].clone())),
    ("upper", 1, |it| Some(it[0].to_uppercase())),
    ("lower", 1, |it| Some(it[0].to_lowercase())),
    ("trim", 1, |it| Some(it[0].trim().to_owned())),
    ("trimPrefix", 2, |it| Some(it[1].strip_prefix(&it[0]).unwrap_or(&it[1]).to_owned())),
    ("trimSuffix", 2, |it| Some(it[1].strip_suffix(&it[0]).unwrap_or(&it[1]).to_owned())),
    ("replace", 3, |it| Some(it[2].replace(&it[0], &it[1]))),
    ("quote", 1, |it| serde_json::to_string(&it[0]).ok()),
    ("b64enc", 1, |it| Some(encode(&it[0]))),
    ("b64dec", 1, |it| String::from_utf8(BASE64_STANDARD.decode(&it[0]).ok()?).ok()),
    ("now", 0, |_| Some(time::format(time::now()))),
    ("toDate", 2, |it| dates::read(&it[0], &it[1]).map(|time| time.to_rfc3339())),
    ("date", 2, |it| Some(dates::format(&it[0], time::parse(&it[1]).ok()?))),
    ("unixEpoch", 1, |it| Some(time::parse(&it[0]).ok()?.timestamp().to_string())),
    // Sprig lacks these two.
    ("unixMilli", 1, |it| Some(time::parse(&it[0]).ok()?.timestamp_millis().to_string())),
    ("unixNano", 1, |it| Some(time::parse(&it[0]).ok()?.timestamp_nanos_opt()?.to_string())),
    ("trunc", 2, |it| Some(truncated(it[0].parse().ok()?, &it[1]))),
];

/// So many characters from the start, or if the count is negative, from the end.
fn truncated(count: isize, text: &str) -> String {
    let skipped = if count < 0 { text.chars().count().saturating_sub(count.unsigned_abs()) } else { 0 };
    text.chars().skip(skipped).take(count.unsigned_abs()).collect()
}

/// Go's own functions that make text.
const PRINTERS: [&str; 6] = ["print", "println", "printf", "html", "js", "urlquery"];
/// What it costs to hand one argument to such a function.
const STEPS_PER_ARGUMENT: usize = 4;
/// The library cuts a greater width or precision down to this.
const WIDEST: usize = u16::MAX as usize;
/// Covers what `printf` writes about a verb that it cannot follow.
const VERB_BYTES: usize = 32;

/// Returns the functions that are added to the library's, or take their place.
pub fn all(budget: &Arc<Budget>) -> FuncMap {
    let mut functions = FuncMap::new();
    type Function = Box<dyn Fn(&Budget, &[Go]) -> gotmpl::Result<Go> + Send + Sync>;
    let mut add = |name: &str, function: Function| {
        let budget = budget.clone();
        functions.insert(name.to_owned(), Arc::new(move |arguments: &[Go]| function(&budget, arguments)));
    };
    for (name, count, function) in SPRIG {
        add(name, Box::new(move |budget, arguments| sprig(budget, name, function, counted(name, count, arguments)?)));
    }
    for name in PRINTERS {
        add(name, Box::new(move |budget, arguments| print(budget, name, arguments)));
    }
    add("toJson", Box::new(to_json));
    add("default", Box::new(|_, it| counted("default", 2, it).map(|it| it[usize::from(it[1].is_truthy())].clone())));
    add("index", Box::new(index));
    add(tree::COUNT, Box::new(count));
    add(tree::WEIGH, Box::new(weigh));
    functions
}

fn counted<'a>(name: &str, expected: usize, arguments: &'a [Go]) -> gotmpl::Result<&'a [Go]> {
    match arguments.len() {
        got if got == expected => Ok(arguments),
        got => Err(TemplateError::ArgCount { name: name.to_owned(), expected, got }),
    }
}

fn count(budget: &Budget, arguments: &[Go]) -> gotmpl::Result<Go> {
    budget.take_steps(arguments[0].as_int().unwrap_or_default() as usize)?;
    Ok(arguments[1].clone())
}

fn weigh(budget: &Budget, arguments: &[Go]) -> gotmpl::Result<Go> {
    budget.take_bytes(match &arguments[0] {
        Go::String(text) => text.len(),
        Go::List(values) => size_of_val(&**values),
        _ => 0,
    })?;
    Ok(arguments[0].clone())
}

fn sprig(budget: &Budget, name: &str, function: OfTexts, arguments: &[Go]) -> gotmpl::Result<Go> {
    take_arguments(budget, name, arguments)?;
    let texts: Vec<_> = arguments.iter().map(Go::to_string).collect();
    // The others make at most six times what they are given.
    if name == "replace" {
        budget.take_text(name, texts[2].matches(&texts[0]).count() * texts[1].len())?;
    }
    made(budget, name, function(&texts).ok_or_else(|| TemplateError::Exec(format!("{name} cannot take that")))?)
}

/// The library does not export these functions, so they are called through a template that has no others.
fn print(budget: &Budget, name: &str, arguments: &[Go]) -> gotmpl::Result<Go> {
    budget.take_steps((1 + arguments.len()) * STEPS_PER_ARGUMENT)?;
    take_arguments(budget, name, arguments)?;
    if let ("printf", [Go::String(format), values @ ..]) = (name, arguments) {
        budget.take_text(name, added_by_verbs(format, values))?;
    }
    let template = Template::new("").add_parse_tree(name, tree::call_with_elements(name, arguments.len()));
    made(budget, name, template.execute_template_to_string(name, &Go::List(arguments.into()))?)
}

/// Bounds the bytes that a format adds to its values, by padding them and by naming one more than once.
fn added_by_verbs(format: &str, values: &[Go]) -> usize {
    let largest = values.iter().map(text_bytes).max().unwrap_or(0);
    let widths = values.iter().filter_map(Go::as_int).map(|it| it.unsigned_abs().min(WIDEST as u64) as usize);
    let widest = widths.max().unwrap_or(0);
    let verbs = format
        .split('%')
        .skip(1)
        .map(|rest| rest.split(|it: char| !it.is_ascii_digit() && !"-+ #.*[]".contains(it)).next().unwrap_or_default());
    // After one verb has named its value, those that follow go on from there.
    let repeated = if verbs.clone().any(|verb| verb.contains('[')) { largest } else { 0 };
    let added = verbs.map(|verb| {
        let numbers = verb.split(|it: char| !it.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let padding: usize = numbers.map(|digits| digits.parse().unwrap_or(WIDEST).min(WIDEST)).sum();
        // The library searches the rest of the format for a bracket that is not closed.
        let searched = if verb.rfind('[') > verb.rfind(']') { format.len() } else { 0 };
        VERB_BYTES + padding + verb.matches('*').count() * widest + repeated + searched
    });
    added.fold(0, usize::saturating_add)
}

fn to_json(budget: &Budget, arguments: &[Go]) -> gotmpl::Result<Go> {
    take_arguments(budget, "toJson", counted("toJson", 1, arguments)?)?;
    let json = match with_encoded_secret(&arguments[0]) {
        Some(profile) => profile.to_string(),
        None => serde_json::to_string(&AsJson(&arguments[0])).expect("only string keys"),
    };
    made(budget, "toJson", json)
}

/// In Go, the values of a Profile's Secret are bytes, which JSON has in base64. `kando --profile` expects that.
fn with_encoded_secret(profile: &Go) -> Option<serde_json::Value> {
    let field =
        |value: &Go, name: &str| value.index(&Go::String(name.into())).ok().filter(|it| matches!(it, Go::Map(_)));
    field(profile, "Location").and(field(&field(&field(profile, "Credential")?, "Secret")?, "Data"))?;
    let mut json = serde_json::to_value(AsJson(profile)).ok()?;
    for value in json["Credential"]["Secret"]["Data"].as_object_mut()?.values_mut() {
        *value = encode(value.as_str()?).into();
    }
    Some(json)
}

fn encode(text: &str) -> String {
    if text.contains(NOT_TEXT) { NOT_TEXT.to_owned() } else { BASE64_STANDARD.encode(text) }
}

/// Kanister's maps are of strings, so that Go gives an empty one for a missing key.
fn index(budget: &Budget, arguments: &[Go]) -> gotmpl::Result<Go> {
    let (whole, keys) = arguments.split_first().ok_or_else(|| TemplateError::Exec("index needs a value".to_owned()))?;
    budget.take_bytes(keys.iter().filter_map(Go::as_str).map(str::len).sum())?;
    let found = keys.iter().try_fold(whole.clone(), |part, key| part.index(key))?;
    Ok(if matches!(found, Go::Nil) { Go::String("".into()) } else { found })
}

fn take_arguments(budget: &Budget, name: &str, arguments: &[Go]) -> gotmpl::Result<()> {
    // It stops at the first that is too many, since measuring takes time too.
    let mut bytes = 0;
    arguments.iter().try_for_each(|argument| {
        let own = text_bytes(argument);
        bytes += own;
        Budget::check_text(name, bytes)?;
        budget.take_bytes(own)
    })
}

fn made(budget: &Budget, name: &str, text: String) -> gotmpl::Result<Go> {
    budget.take_text(name, text.len())?;
    Ok(Go::String(text.into()))
}

/// About the length of a value as text.
fn text_bytes(value: &Go) -> usize {
    let digits = |number: u64| number.checked_ilog10().unwrap_or(0) as usize + 2;
    match value {
        Go::Nil | Go::Bool(_) | Go::Function(_) => 5,
        Go::Int(it) => digits(it.unsigned_abs()),
        Go::Uint(it) => digits(*it),
        // It is printed without an exponent.
        Go::Float(it) if it.is_normal() => 20 + it.abs().log10().abs() as usize,
        Go::Float(it) => {
            if *it == 0.0 {
                2
            } else {
                350
            }
        }
        Go::String(it) => it.len(),
        Go::List(values) => 2 + values.iter().map(|value| 1 + text_bytes(value)).sum::<usize>(),
        Go::Map(fields) => 5 + fields.iter().map(|(name, value)| name.len() + 2 + text_bytes(value)).sum::<usize>(),
    }
}

struct AsJson<'a>(&'a Go);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Go::Nil | Go::Function(_) => serializer.serialize_unit(),
            Go::Bool(it) => serializer.serialize_bool(*it),
            Go::Int(it) => serializer.serialize_i64(*it),
            Go::Uint(it) => serializer.serialize_u64(*it),
            Go::Float(it) => serializer.serialize_f64(*it),
            Go::String(it) => serializer.serialize_str(it),
            Go::List(values) => serializer.collect_seq(values.iter().map(AsJson)),
            Go::Map(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (&**name, AsJson(value)))),
        }
    }
}
