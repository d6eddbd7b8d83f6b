//! Go's templates as Kanister runs them: a missing key is an error, and part of Sprig is there.
//!
//! A template is a program, so each rendering has a [`budget`], and the server renders only inside [`run`].

mod budget;
pub mod dates;
mod functions;
#[cfg(test)]
mod tests;
mod thread;
mod tree;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use gotmpl::{MissingKey, Template, TemplateError, Value as Go};
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use self::budget::Budget;
use self::thread::on_own_stack;
pub use self::thread::run;
pub use self::tree::Path;
use crate::error::{Error, Result};
use crate::event::limits::MIB;
use crate::event::text::shorten;
use crate::work::Abandoned;

/// Stands for bytes that are not UTF-8, which templates cannot hold. It is two of Unicode's noncharacters, and no
/// function encodes it, so the caller can find it in a result.
pub const NOT_TEXT: &str = "\u{fdd0}\u{fdd1}";

const NAME: &str = "template";
/// One string that has a template. Its tree takes up to a hundred times as much. Linux takes no longer argument
/// than half of this.
const MAX_SOURCE_BYTES: usize = MIB / 4;
/// The parser recurses for each `else if` and `else with`, and does not count that as nesting.
const MAX_CHAINED_BRANCHES: usize = 1000;
/// The library's errors quote the template, and sometimes a value.
const ERROR_CHARACTERS: usize = 500;
/// Beside such a reference, this is a template over that object, and so is left for `Wait`.
const CONDITION: &str = "condition";
const CONDITION_OBJECT: &str = "objectReference";

/// A JSONPath in a condition, such as `{$.status.finished[0]}`.
static JSON_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\{+) *\$((?:\.[\w-]+|\[\d*\])+) *\}").expect("a valid pattern"));
/// It also finds these words outside of actions.
static CHAINED_BRANCH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"else\s+(?:if|with)").expect("a valid pattern"));

/// What templates are rendered with. It has no `Debug`, since it may hold secrets.
pub struct Parameters(Go);

impl Parameters {
    /// Templates see the names that it serializes with.
    pub fn new(parameters: &impl Serialize) -> Result<Self> {
        gotmpl::to_value(parameters).map(Self).map_err(refusal)
    }

    /// Renders every string in a value, keys too, on the caller's thread.
    pub fn render_all(&self, value: &Value) -> Result<Value> {
        self.render_until(value, &Abandoned::default())
    }

    /// The same, but fails soon after the work is abandoned. It fails as `TooLarge` if smaller parameters might do.
    pub(crate) fn render_until(&self, value: &Value, abandoned: &Abandoned) -> Result<Value> {
        let rendering = Rendering::until(abandoned);
        map_texts(value, &mut |text| rendering.execute(&parse(text)?, &self.0).map_err(|it| rendering.explain(it)))
    }
}

/// The budget of one rendering, and the functions that draw on it.
struct Rendering {
    budget: Arc<Budget>,
    /// It has no text.
    base: Template,
}

impl Rendering {
    fn until(abandoned: &Abandoned) -> Self {
        let budget = Arc::new(Budget::until(abandoned));
        // Rounds of loops count as steps, so the library's own limit on them is off.
        let base = Template::new(NAME).missing_key(MissingKey::Error).max_range_iters(0);
        Self { base: base.funcs(functions::all(&budget)), budget }
    }

    fn execute(&self, parsed: &Template, parameters: &Go) -> gotmpl::Result<String> {
        let mut output = self.budget.output();
        if parsed.lookup(NAME).is_none() {
            // Outside its definitions, it has only white space.
            return parsed.execute_fmt(&mut output, parameters).map(|()| output.text);
        }
        let mut metered = self.base.clone();
        for name in parsed.templates() {
            let Some(mut list) = parsed.lookup(name).cloned() else { continue };
            tree::meter(&mut list);
            metered = metered.add_parse_tree(name, list);
        }
        metered.execute_template_fmt(&mut output, NAME, parameters).map(|()| output.text)
    }

    fn explain(&self, error: TemplateError) -> Error {
        if matches!(error, TemplateError::Write) { self.budget.overflow() } else { refusal(error) }
    }
}

/// Finds what is wrong with the templates in a value whatever their parameters.
pub fn check(value: &Value) -> Result<()> {
    let rendering = Rendering::until(&Abandoned::default());
    let mut known = BTreeSet::new();
    inspect(value, |template| {
        // The library looks a function up only when it is called.
        for name in template.lookup(NAME).map(tree::functions).unwrap_or_default() {
            if known.insert(name.clone())
                && let Err(error @ TemplateError::UndefinedFunction(_)) =
                    rendering.execute(&parse(&format!("{{{{ {name} }}}}"))?, &Go::Nil)
            {
                return Err(refusal(error));
            }
        }
        Ok(())
    })
}

/// Returns paths into the parameters. The templates in a value can see only what is at or below one of them.
pub fn paths_read(value: &Value) -> Result<Vec<Path>> {
    let mut paths = Vec::new();
    inspect(value, |template| {
        paths.extend(template.lookup(NAME).map(tree::paths).unwrap_or_default());
        Ok(())
    })?;
    Ok(paths)
}

fn inspect(value: &Value, mut visit: impl FnMut(&Template) -> Result<()> + Send) -> Result<()> {
    on_own_stack(|| map_texts(value, &mut |text| visit(&parse(text)?).map(|()| String::new())).map(drop))
}

/// Whether a condition of `Wait` holds for an object. It fails soon after the work is abandoned.
pub fn holds(condition: &str, object: &Value, abandoned: &Abandoned) -> Result<bool> {
    let rendering = Rendering::until(abandoned);
    match rendering.execute(&parse(&resolve_paths(condition, object)?)?, &Parameters::new(object)?.0) {
        Ok(text) => Ok(text.trim() == "true"),
        // The field may yet come.
        Err(TemplateError::MissingKey { .. }) => Ok(false),
        Err(error) => Err(rendering.explain(error)),
    }
}

/// Puts the object's values in the place of a condition's JSONPaths.
fn resolve_paths(condition: &str, object: &Value) -> Result<String> {
    let mut resolved = String::new();
    let mut copied = 0;
    // With two braces, it is Go's own variable.
    for found in JSON_PATH.captures_iter(condition).filter(|found| found[1].len() == 1) {
        let pointer = found[2].replace("[]", "[0]").replace(['.', '['], "/").replace(']', "");
        let text = object.pointer(&pointer).map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
        let place = found.get_match().range();
        resolved += &condition[copied..place.start];
        // It stands within quotes.
        resolved.extend(text.unwrap_or_default().escape_default());
        check_length(&resolved)?;
        copied = place.end;
    }
    Ok(resolved + &condition[copied..])
}

/// Replaces each string and key that has a template.
fn map_texts(value: &Value, map: &mut dyn FnMut(&str) -> Result<String>) -> Result<Value> {
    let has_template = |text: &str| text.contains("{{");
    match value {
        Value::String(text) if has_template(text) => map(text).map(Value::String),
        Value::Array(values) => values.iter().map(|value| map_texts(value, map)).collect(),
        Value::Object(fields) => {
            let is_condition = value.get(CONDITION_OBJECT).is_some_and(Value::is_object);
            let field = |(name, value): (&String, &Value)| {
                if is_condition && name == CONDITION && value.is_string() {
                    return Ok((name.clone(), value.clone()));
                }
                let key = if has_template(name) { map(name)? } else { name.clone() };
                Ok((key, map_texts(value, map).map_err(|error| error.about(shorten(name, ERROR_CHARACTERS)))?))
            };
            fields.iter().map(field).collect::<Result<_>>().map(Value::Object)
        }
        other => Ok(other.clone()),
    }
}

/// The result has only the library's functions.
fn parse(text: &str) -> Result<Template> {
    check_length(text)?;
    if CHAINED_BRANCH.find_iter(text).nth(MAX_CHAINED_BRANCHES).is_some() {
        let cause = format!("has over {MAX_CHAINED_BRANCHES} of else if and else with, which is the limit");
        return Err(Error::invalid(cause));
    }
    Template::new(NAME).parse(text).map_err(refusal)
}

fn check_length(text: &str) -> Result<()> {
    if text.len() > MAX_SOURCE_BYTES {
        let limit = MAX_SOURCE_BYTES / 1024;
        return Err(Error::too_large(format!("is a template of over {limit} KiB, which is the limit")));
    }
    Ok(())
}

fn refusal(error: TemplateError) -> Error {
    match error {
        TemplateError::Io(error) => error.downcast().unwrap_or_else(|other| Error::internal(other.to_string())),
        TemplateError::RecursionLimit => Error::too_large("blocks and calls nest deeper than the limit of 200"),
        other => Error::invalid(shorten(&other.to_string(), ERROR_CHARACTERS)),
    }
}
