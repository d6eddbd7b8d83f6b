//! Reads resources from files, folders and standard input.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::api::resource::check;
use crate::api::warning::Warning;
use crate::event::decode;
use crate::event::limits::{APPLY_BYTES, APPLY_OPERATIONS};
use crate::resources::yaml::{self, Parsed};
use crate::{Error, Resource};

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
        let Parsed { documents, warnings } = parse(&text.context(name.clone())?);
        warnings.iter().for_each(|warning| Warning::new(warning.code, format!("{name}: {warning}")).log());
        for (number, document) in (1..).zip(documents) {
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

fn parse(text: &str) -> Parsed {
    let inside = text.trim_start_matches(|c: char| c.is_whitespace() || "{[".contains(c));
    if !text.trim_start().starts_with(['{', '[']) || inside.starts_with(char::is_alphabetic) {
        return yaml::parse(text, 1);
    }
    // YAML can start so too, but cannot hold one JSON value after another.
    let values = serde_json::Deserializer::from_str(text).into_iter();
    let documents = yaml::until_error(values.map(|it| it.map_err(|error| Error::invalid(error.to_string()))));
    let as_json = Parsed { documents, warnings: yaml::inspect(text, 1).unwrap_or_default().warnings };
    let is_whole = |parsed: &Parsed| parsed.documents.iter().all(Result::is_ok);
    Some(&as_json).filter(|it| !is_whole(it)).map(|_| yaml::parse(text, 1)).filter(is_whole).unwrap_or(as_json)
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
