//! Frames from what kubectl prints, from captures of a watch, and from the programs that export Events. Audit events
//! are passed on as they are.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::record::{Notice, Record, Type};
use super::{ChangeKind, EVENT};
use crate::error::{Error, Result, excerpt};
use crate::event::frame::{Frame, Item, VERSION_KEY_PREFIX};
use crate::json::Json;
use crate::json::payload::Payload;

/// The start of a line in the log of a Kubernetes program.
static LOG_HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^[IWEF]\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] ").expect("a valid pattern"));

/// Takes one JSON value of the input, which starts on `line`.
pub fn read(json: Json<'_>, line: u64, items: &mut Vec<Item>) -> Result<()> {
    let text = |json: Json<'_>, field| json.get(field).and_then(Json::as_str).unwrap_or_default().into_owned();
    let mut add = |object, listed_as: &Type, change| {
        let frame = Record::read(object, listed_as).map_err(|error| error.at_line(line))?.into_frame(change, None);
        items.extend(frame.map(|frame| Item::Frame(Frame { line: Some(line), ..frame })));
        Ok(())
    };
    if let Some(events) = audit_events(json) {
        for event in events {
            items.push(Item::Audit(Payload::from_stored(event.text().to_owned())?, line));
        }
        return Ok(());
    }
    match (Notice::read(json).or_else(|| routed(json)), text(json, "kind").strip_suffix("List").zip(json.get("items")))
    {
        (Some((Notice::Error, status)), _) => {
            let cause = excerpt(&text(status, "message"));
            items.push(Item::Warning(format!(
                "line {line}: the watch ended with {cause}; later changes may be missing"
            )));
            Ok(())
        }
        (Some((notice, object)), _) => {
            notice.change().map_or(Ok(()), |change| add(object, &type_by_shape(object), change))
        }
        (None, Some((kind, objects))) => {
            let listed_as = Type { api_version: text(json, "apiVersion"), kind: kind.to_owned() };
            objects.elements().enumerate().try_for_each(|(number, object)| {
                add(object, &listed_as, ChangeKind::Added)
                    .map_err(|error: Error| error.about(format!("items[{number}]")))
            })
        }
        (None, None) => add(json, &type_by_shape(json), ChangeKind::Added),
    }
}

/// Returns `None` unless this is an audit Event, or a list of them. Those of a webhook's list have no type.
fn audit_events(json: Json<'_>) -> Option<Vec<Json<'_>>> {
    let is_audits = |json: Json<'_>| {
        let version = json.get("apiVersion").and_then(Json::as_str);
        version.map_or_else(|| json.get("auditID").is_some(), |version| version.starts_with("audit.k8s.io/"))
    };
    match json.get("items") {
        Some(list) => (is_audits(json) || list.get("0").is_some_and(is_audits)).then(|| list.elements().collect()),
        None => is_audits(json).then(|| vec![json]),
    }
}

/// Takes a line of eventrouter's apart. Its `old_event` has had a line of its own.
fn routed(line: Json<'_>) -> Option<(Notice, Json<'_>)> {
    let notice = match &*line.get("verb")?.as_str()? {
        "ADDED" => Notice::Added,
        "UPDATED" => Notice::Modified,
        "DELETED" => Notice::Deleted,
        _ => return None,
    };
    Some((notice, line.get("event")?))
}

/// Kubernetes's Go client drops an object's type, so exporters write Events without it.
fn type_by_shape(object: Json<'_>) -> Type {
    let shapes = [("involvedObject", "v1"), ("regarding", "events.k8s.io/v1")];
    let shape = shapes.into_iter().find(|(field, _)| object.get("kind").is_none() && object.get(field).is_some());
    shape.map(|(_, version)| Type { api_version: version.to_owned(), kind: EVENT.to_owned() }).unwrap_or_default()
}

/// The text that ends a container's log in `kubectl cluster-info dump`, if this line starts one. It stands at the
/// start of a line only if the log ends in a newline.
pub fn end_of_container_log(line: &[u8]) -> Option<Vec<u8>> {
    let container = line.trim_ascii_end().strip_prefix(b"==== START logs for ")?;
    Some([b"==== END logs for ", container].concat())
}

/// Whether this is the line with which some versions of kubectl end a dump.
pub fn is_end_of_dump(line: &[u8]) -> bool {
    line.starts_with(b"Cluster info dumped to ")
}

/// If this line is from a program's own log, how much of it is no Event. eventrouter writes Events there by default.
pub fn log_text_length(line: &[u8]) -> Option<usize> {
    let header = LOG_HEADER.find(line)?.end();
    Some(if line[header..].starts_with(br#"{"verb""#) { header } else { line.len() })
}

/// Whether [`read`] made the frame. Such frames are always redacted, as a recording is.
pub fn is_from_a_capture(frame: &Frame) -> bool {
    frame.dedupe_key.as_deref().is_some_and(|key| key.starts_with(VERSION_KEY_PREFIX))
}
