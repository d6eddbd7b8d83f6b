//! Go's templates as Kanister runs them: a missing key is an error, and part of Sprig is there.

pub mod dates;

use std::fmt;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use gotmpl::parse::{Expr, ListNode, Node, PipeNode};
use gotmpl::{MissingKey, Template, TemplateError, Value as Go};
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::event::limits::MIB;
use crate::event::time;

const NAME: &str = "template";
const RENDERED_BYTES: usize = MIB;
const RANGE_ROUNDS: u64 = 100_000;
/// Beside such a reference, this is a template over that object, and so is left for `Wait`.
const CONDITION: &str = "condition";
const CONDITION_OBJECT: &str = "objectReference";

/// A JSONPath in a condition, such as `{$.status.finished[0]}`.
static JSON_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\{+) *\$((?:\.[\w-]+|\[\d*\])+) *\}").expect("a valid pattern"));

/// What templates are rendered with. It has no `Debug`, since it may hold secrets.
pub struct Parameters(Go);

impl Parameters {
    /// Templates see the names that it serializes with.
    pub fn new(parameters: &impl Serialize) -> Result<Self> {
        gotmpl::to_value(parameters).map(Self).map_err(refusal)
    }

    /// Renders every string in a value, keys too.
    pub fn render_all(&self, value: &Value) -> Result<Value> {
        map_texts(value, &|text| self.render(text))
    }

    fn render(&self, text: &str) -> Result<String> {
        let mut out = Bounded(String::new());
        parse(text)?.execute_fmt(&mut out, &self.0).map_err(refusal)?;
        Ok(out.0)
    }
}

/// Finds what is wrong with the templates in a value whatever their parameters.
pub fn check(value: &Value) -> Result<()> {
    let check = |text: &str| {
        // The library looks a function up only when it is called.
        for name in parse(text)?.lookup(NAME).map(functions_in).unwrap_or_default() {
            let called = parse(&format!("{{{{ {name} }}}}"))?.execute_to_string(&Go::Nil);
            if let Err(error @ TemplateError::UndefinedFunction(_)) = called {
                return Err(refusal(error));
            }
        }
        Ok(text.to_owned())
    };
    map_texts(value, &check).map(drop)
}

fn functions_in(list: &ListNode) -> Vec<String> {
    fn in_pipe(pipe: &PipeNode) -> Vec<String> {
        pipe.commands.iter().flat_map(|command| &command.args).flat_map(in_expression).collect()
    }
    fn in_expression(expression: &Expr) -> Vec<String> {
        match expression {
            Expr::Identifier(_, name) => vec![name.to_string()],
            Expr::Pipe(_, pipe) => in_pipe(pipe),
            Expr::Chain(_, inner, _) => in_expression(inner),
            _ => Vec::new(),
        }
    }
    let in_node = |node: &Node| match node {
        Node::Action(action) => in_pipe(&action.pipe),
        Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
            let bodies = branch.else_body.iter().chain([&branch.body]).flat_map(functions_in);
            bodies.chain(in_pipe(&branch.pipe)).collect()
        }
        _ => Vec::new(),
    };
    list.nodes.iter().flat_map(in_node).collect()
}

/// Whether a condition of `Wait` holds for an object.
pub fn holds(condition: &str, object: &Value) -> Result<bool> {
    let resolved = JSON_PATH.replace_all(condition, |found: &Captures| {
        let pointer = found[2].replace("[]", "[0]").replace(['.', '['], "/").replace(']', "");
        let text = object.pointer(&pointer).map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
        // It stands within quotes. With two braces, it is Go's own variable.
        if found[1].len() == 1 { text.unwrap_or_default().escape_default().to_string() } else { found[0].to_owned() }
    });
    let mut out = Bounded(String::new());
    match parse(&resolved)?.execute_fmt(&mut out, &Parameters::new(object)?.0) {
        // The field may yet come.
        Err(TemplateError::MissingKey { .. }) => Ok(false),
        result => result.map(|()| out.0.trim() == "true").map_err(refusal),
    }
}

fn map_texts(value: &Value, map: &dyn Fn(&str) -> Result<String>) -> Result<Value> {
    let is_condition = value.get(CONDITION_OBJECT).is_some_and(Value::is_object);
    let field = |(name, value): (&String, &Value)| match value {
        Value::String(_) if is_condition && name == CONDITION => Ok((name.clone(), value.clone())),
        _ => Ok((map(name)?, map_texts(value, map).map_err(|error| error.about(name))?)),
    };
    match value {
        Value::String(text) if text.contains("{{") => map(text).map(Value::String),
        Value::Array(values) => values.iter().map(|value| map_texts(value, map)).collect(),
        Value::Object(fields) => fields.iter().map(field).collect::<Result<_>>().map(Value::Object),
        other => Ok(other.clone()),
    }
}

fn parse(text: &str) -> Result<Template> {
    let template = Template::new(NAME).missing_key(MissingKey::Error).max_range_iters(RANGE_ROUNDS);
    with_sprig(template).parse(text).map_err(refusal)
}

fn refusal(error: TemplateError) -> Error {
    match error {
        TemplateError::Write => Error::too_large(format!("renders to over {} MiB", RENDERED_BYTES / MIB)),
        other => Error::invalid(other.to_string()),
    }
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0.len() + text.len() <= RENDERED_BYTES).then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

/// Times are RFC 3339 text, and a Secret's bytes are text too. No error quotes a value.
fn with_sprig(template: Template) -> Template {
    type OfTexts = fn(&[String]) -> Option<String>;
    let functions: [(&str, usize, OfTexts); _] = [
        ("toString", 1, |it| Some(it[0].clone())),
        ("upper", 1, |it| Some(it[0].to_uppercase())),
        ("lower", 1, |it| Some(it[0].to_lowercase())),
        ("trim", 1, |it| Some(it[0].trim().to_owned())),
        ("trimPrefix", 2, |it| Some(it[1].strip_prefix(&it[0]).unwrap_or(&it[1]).to_owned())),
        ("trimSuffix", 2, |it| Some(it[1].strip_suffix(&it[0]).unwrap_or(&it[1]).to_owned())),
        ("replace", 3, |it| Some(it[2].replace(&it[0], &it[1]))),
        ("quote", 1, |it| serde_json::to_string(&it[0]).ok()),
        ("b64enc", 1, |it| Some(BASE64_STANDARD.encode(&it[0]))),
        ("b64dec", 1, |it| String::from_utf8(BASE64_STANDARD.decode(&it[0]).ok()?).ok()),
        ("now", 0, |_| Some(time::format(time::now()))),
        ("toDate", 2, |it| dates::read(&it[0], &it[1]).map(|time| time.to_rfc3339())),
        ("date", 2, |it| Some(dates::format(&it[0], time::parse(&it[1]).ok()?))),
    ];
    let template = functions.into_iter().fold(template, |template, (name, count, function)| {
        template.func(name, move |arguments| {
            let texts: Vec<_> = counted(name, count, arguments)?.iter().map(Go::to_string).collect();
            let text = function(&texts).filter(|text| text.len() <= RENDERED_BYTES);
            text.map(|text| Go::String(text.into()))
                .ok_or_else(|| TemplateError::Exec(format!("{name} cannot take that")))
        })
    });
    template
        .func("toJson", |arguments| Ok(Go::String(to_json(&counted("toJson", 1, arguments)?[0]).to_string().into())))
        .func("default", |arguments| {
            counted("default", 2, arguments).map(|it| it[usize::from(it[1].is_truthy())].clone())
        })
        .func("index", index)
}

fn counted<'a>(name: &str, expected: usize, arguments: &'a [Go]) -> gotmpl::Result<&'a [Go]> {
    match arguments.len() {
        got if got == expected => Ok(arguments),
        got => Err(TemplateError::ArgCount { name: name.to_owned(), expected, got }),
    }
}

/// Kanister's maps are of strings, so that Go gives an empty one for a missing key.
fn index(arguments: &[Go]) -> gotmpl::Result<Go> {
    let (whole, keys) = arguments.split_first().ok_or_else(|| TemplateError::Exec("index needs a value".to_owned()))?;
    let found = keys.iter().try_fold(whole.clone(), |part, key| part.index(key))?;
    Ok(if matches!(found, Go::Nil) { Go::String("".into()) } else { found })
}

fn to_json(value: &Go) -> Value {
    match value {
        Go::Nil | Go::Function(_) => Value::Null,
        Go::Bool(it) => (*it).into(),
        Go::Int(it) => (*it).into(),
        Go::Uint(it) => (*it).into(),
        Go::Float(it) => (*it).into(),
        Go::String(it) => it.as_ref().into(),
        Go::List(values) => values.iter().map(to_json).collect(),
        Go::Map(fields) => fields.iter().map(|(name, value)| (name.to_string(), to_json(value))).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn renders_as_kanister_does() {
        let parameters = json!({"Options": {"a": "x-y"}, "Time": "2026-12-25T05:00:00.5Z", "List": [1, {"k": null}]});
        let render = |text| Parameters::new(&parameters).unwrap().render(text).map_err(|error| error.to_string());
        for (text, expected) in [
            (r#"{{ .Options.a | upper | replace "-" "_" | quote }}"#, Ok(r#""X_Y""#)),
            (r#"[{{ index .Options "b" }}{{ index .Options "b" | default "z" }}]"#, Ok("[z]")),
            (r#"{{ toDate "2006-01-02T15:04:05.999999999Z07:00" .Time | date "15-04" }}"#, Ok("05-00")),
            ("{{ toJson .List }} {{ b64enc .Options.a | b64dec }}", Ok(r#"[1,{"k":null}] x-y"#)),
            ("{{ .Options.b }}", Err("map has no entry for key: b")),
            ("{{ b64dec .Options.a }}", Err("execution error: b64dec cannot take that")),
            (r#"{{ range 99999 }}{{ $.Time }}{{ end }}"#, Err("renders to over 1 MiB")),
        ] {
            assert_eq!(render(text), expected.map(str::to_owned).map_err(str::to_owned), "{text}");
        }
    }

    #[test]
    fn a_condition_is_in_either_of_kanisters_styles() {
        let object = json!({"status": {"phase": "a\"b", "done": ["x"]}});
        for (condition, expected) in [
            (r#"{{ if eq "{ $.status.phase }" "a\"b" }} true {{ end }}"#, true),
            (r#"{{ if "{$.status.done[]}" }}true{{ end }}"#, true),
            (r#"{{ if "{$.status.other}" }}true{{ end }}"#, false),
            (r#"{{ eq (index $.status.done 0) "x" }}"#, true),
            ("{{ $.status.other }}", false),
        ] {
            assert_eq!(holds(condition, &object), Ok(expected), "{condition}");
        }
    }
}
