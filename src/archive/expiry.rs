//! Deletes the archived files that are past their age.
//!
//! The prune that gives a file up also notes it, in the same commit. The note goes only after the file has, so a crash
//! leaves no file behind, and none is deleted while the log still lists it.

use serde::{Deserialize, Serialize};

use super::location::Profiles;
use super::segment::manifest_of;
use crate::api::resource::id::ResourceId;
use crate::error::{ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::{Event, notices};
use crate::json::payload::Payload;
use crate::log::lease::Term;
use crate::log::objects::{self, Change, ObjectId, Operation};
use crate::log::read::archived::{EXPIRED_KIND, segment_id};
use crate::log::segment::Segment;

/// A note, and then the payload of the event that tells of the deletion.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExpiredFile {
    first: u64,
    last: Cursor,
    profile: ResourceId,
    path: String,
}

/// The operation that notes a file as to be deleted.
pub fn note(segment: &Segment) -> (ObjectId, Operation) {
    let last = segment.last();
    let (profile, path) = (segment.profile.clone(), segment.path.clone());
    let value = objects::to_value(&ExpiredFile { first: segment.after.position + 1, last, profile, path });
    (ObjectId::new(EXPIRED_KIND, segment_id(last.position).name), Operation::Put { value, private: None })
}

/// Deletes each file that is noted, with its manifest.
pub async fn delete_noted(profiles: &Profiles, term: Term) -> Result<()> {
    for (id, object) in profiles.log.objects(&[EXPIRED_KIND]).await? {
        let file: ExpiredFile = object.parse()?;
        delete(profiles, &file).await.map_err(|error| error.about(format_args!("cannot delete {}", file.path)))?;
        let event = Event::new(notices::RETENTION, notices::FILE_DELETED, file.last.position.to_string());
        let events = vec![event.with_payload(Payload::new(&file)?)];
        let change = Change { events, operations: vec![(id, Operation::Delete)], ..Change::by("") };
        profiles.log.commit_upkeep(change, Some(term)).await?;
        tracing::info!(path = file.path, "deleted an archived file");
    }
    Ok(())
}

async fn delete(profiles: &Profiles, ExpiredFile { profile, path, .. }: &ExpiredFile) -> Result<()> {
    let location = profiles.open(profile).await?;
    for path in [manifest_of(path), path.clone()] {
        match location.delete(&[path]).await {
            // An earlier attempt has come this far.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            deleted => deleted?,
        }
    }
    Ok(())
}
