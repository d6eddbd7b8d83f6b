//! Frames from what `kubectl get -o json` prints, and from captures of a watch.

use super::ChangeKind;
use super::record::{Notice, Record, Type};
use crate::error::{Result, excerpt};
use crate::event::frame::{Frame, Item, VERSION_KEY_PREFIX};
use crate::json::Json;

/// Takes one JSON value of the input, which starts on `line`.
pub fn read(json: Json<'_>, line: u64, items: &mut Vec<Item>) -> Result<()> {
    let text = |json: Json<'_>, field| json.get(field).and_then(Json::as_str).unwrap_or_default().into_owned();
    let mut add = |object, listed_as: &Type, change| {
        let frame = Record::read(object, listed_as).map_err(|error| error.at_line(line))?.into_frame(change, None);
        items.extend(frame.map(|frame| Item::Frame(Frame { line: Some(line), ..frame })));
        Ok(())
    };
    match (Notice::read(json), text(json, "kind").strip_suffix("List").zip(json.get("items"))) {
        (Some((Notice::Error, status)), _) => {
            let cause = excerpt(&text(status, "message"));
            items.push(Item::Warning(format!(
                "line {line}: the watch ended with {cause}; later changes may be missing"
            )));
            Ok(())
        }
        (Some((notice, object)), _) => notice.change().map_or(Ok(()), |change| add(object, &Type::default(), change)),
        (None, Some((kind, objects))) => {
            let listed_as = Type { api_version: text(json, "apiVersion"), kind: kind.to_owned() };
            objects.elements().enumerate().try_for_each(|(number, object)| {
                add(object, &listed_as, ChangeKind::Added)
                    .map_err(|error: crate::Error| error.about(format!("items[{number}]")))
            })
        }
        (None, None) => add(json, &Type::default(), ChangeKind::Added),
    }
}

/// Whether [`read`] made the frame. Such frames are always redacted, as a recording is.
pub fn is_from_a_capture(frame: &Frame) -> bool {
    frame.dedupe_key.as_deref().is_some_and(|key| key.starts_with(VERSION_KEY_PREFIX))
}
