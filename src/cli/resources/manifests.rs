//! Reads resources from files, folders and standard input.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::Resource;
use crate::api::resource::check;
use crate::event::decode;
use crate::event::limits::{APPLY_BYTES, APPLY_OPERATIONS, RESOURCE_DEPTH};

const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Manifest {
    pub resource: Resource,
    /// Such as `web.yaml: document 2`.
    pub place: String,
}

pub fn read(paths: &[PathBuf], namespace: &str) -> Result<Vec<Manifest>> {
    let (mut files, mut seen, mut manifests) = (Vec::new(), HashSet::new(), Vec::new());
    paths.iter().try_for_each(|path| collect(path, &mut files, &mut seen))?;
    for path in files {
        let (name, text) = if path == Path::new("-") {
            ensure!(!io::stdin().is_terminal(), "pipe manifests into standard input, or name a file");
            ("standard input".to_owned(), decode::read_text_within(APPLY_BYTES, io::stdin()))
        } else {
            (path.display().to_string(), File::open(&path).and_then(|it| decode::read_text_within(APPLY_BYTES, it)))
        };
        for (number, document) in (1..).zip(documents(&text.context(name.clone())?)) {
            let place = format!("{name}: document {number}");
            unpack(document.context(place.clone())?, place, namespace, &mut manifests)?;
        }
    }
    Ok(manifests)
}

/// A folder gives its manifests and those of the folders in it, by name, without what is hidden.
fn collect(path: &Path, files: &mut Vec<PathBuf>, seen: &mut HashSet<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
    } else if seen.insert(path.canonicalize()?) {
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
        entries.retain(|entry| {
            let is_manifest =
                entry.extension().is_some_and(|own| ENDINGS.iter().any(|it| own.eq_ignore_ascii_case(it)));
            (is_manifest || entry.is_dir())
                && !entry.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
        });
        entries.sort();
        entries.iter().try_for_each(|entry| collect(entry, files, seen))?;
    }
    Ok(())
}

/// Those that are not empty, up to the first that cannot be read.
fn documents(text: &str) -> Vec<Result<Value>> {
    let as_yaml = || until_error(yaml(&mut text.as_bytes()));
    let inside = text.trim_start_matches(|c: char| c.is_whitespace() || "{[".contains(c));
    if !text.trim_start().starts_with(['{', '[']) || inside.starts_with(char::is_alphabetic) {
        return as_yaml();
    }
    // YAML can start so too, but cannot hold one JSON value after another.
    let as_json = until_error(serde_json::Deserializer::from_str(text).into_iter().map(|it| Ok(it?)));
    let is_whole = |documents: &Vec<Result<Value>>| documents.iter().all(Result::is_ok);
    Some(&as_json).filter(|it| !is_whole(it)).map(|_| as_yaml()).filter(is_whole).unwrap_or(as_json)
}

fn until_error(documents: impl Iterator<Item = Result<Value>>) -> Vec<Result<Value>> {
    let mut has_failed = false;
    let documents = documents.take_while(|document| !std::mem::replace(&mut has_failed, document.is_err()));
    documents.filter(|document| !matches!(document, Ok(Value::Null))).collect()
}

fn yaml<'a>(text: &'a mut &[u8]) -> impl Iterator<Item = Result<Value>> + 'a {
    let options = serde_saphyr::options! {
        // `on` and `no` stay text, and a mode of 0644 is octal, as kubectl reads it.
        strict_booleans: true,
        legacy_octal_numbers: true,
        // A value that starts with `!` would be dropped.
        reject_unsupported_tags: true,
        // The lines around an error may hold a secret.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: RESOURCE_DEPTH + 2, max_documents: 4 * APPLY_OPERATIONS },
    };
    serde_saphyr::read_with_options(text, options).map(|document| document.map_err(explain))
}

fn explain(error: serde_saphyr::Error) -> anyhow::Error {
    // Their own texts would quote the value, which may be a password.
    let (cause, location) = match error {
        serde_saphyr::Error::UnsupportedTag { location, .. } => ("starts with `!`", location),
        serde_saphyr::Error::NonFiniteFloat { location, .. } => ("reads as too large a number", location),
        other => return anyhow!("{}", other.render_with_formatter(&serde_saphyr::UserMessageFormatter)),
    };
    anyhow!("a value at line {} {cause}: put it in quotes", location.line())
}

fn unpack(mut document: Value, place: String, namespace: &str, manifests: &mut Vec<Manifest>) -> Result<()> {
    let is_list = check::is_list(&document);
    let items = match &mut document {
        Value::Array(items) => std::mem::take(items),
        list if is_list => serde_json::from_value::<Option<_>>(list["items"].take())
            .map_err(|_| anyhow!("{place}: items: must be a list"))?
            .unwrap_or_default(),
        _ => {
            manifests.push(Manifest {
                resource: Resource::from_manifest(document, namespace).context(place.clone())?,
                place,
            });
            ensure!(
                manifests.len() <= APPLY_OPERATIONS,
                "the input has over {APPLY_OPERATIONS} resources: apply it in parts"
            );
            return Ok(());
        }
    };
    items
        .into_iter()
        .enumerate()
        .try_for_each(|(number, item)| unpack(item, format!("{place}: items[{number}]"), namespace, manifests))
}
