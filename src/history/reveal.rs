//! Gives sealed values back, and says so in the log.

use serde::Serialize;

use crate::api::state::{Found, Version};
use crate::error::{Error, Result, excerpt};
use crate::event::{Event, notices};
use crate::filter::ReadRights;
use crate::json::payload::Payload;
use crate::log::Log;
use crate::log::objects::Change;
use crate::secrets::seal::{self, Seals};

/// The payload of a `Revealed`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Revealed<'a> {
    source: &'a str,
    kind: String,
    /// Of the object's version.
    position: u64,
    /// How many were given.
    values: u64,
}

/// Reveals for one caller.
pub struct Revealer<'a> {
    pub log: &'a Log,
    /// Absent if the server has no master key.
    pub seals: Option<&'a Seals>,
    pub rights: &'a dyn ReadRights,
    /// The accessor of the caller's token.
    pub actor: &'a str,
}

impl Revealer<'_> {
    /// Puts the values in the place of the objects' sealed markers. It returns only once the log has an event for each
    /// object that had any, and fails as a whole if the caller may not be given those of one.
    pub async fn reveal(&self, mut objects: Vec<Found>) -> Result<Vec<Found>> {
        let mut change = Change::by(self.actor);
        for Found { version: Version { name, position, .. }, object } in &mut objects {
            if !seal::has_seals(object.as_str()) {
                continue;
            }
            self.rights.require_reveal(&name.family, &name.namespace)?;
            let no_key = || Error::conflict("sealed values need the master key: give this server --master-key-file");
            let opened = self.seals.ok_or_else(no_key)?.open(&seal::place(&name.family, &name.namespace), object);
            let values;
            (*object, values) = opened.map_err(|it| it.about(format_args!("{} {}", name.topic, excerpt(&name.key))))?;
            let payload = Revealed { source: &name.source, kind: name.kind(), position: *position, values };
            let event = Event::new(notices::REVEAL, notices::REVEALED, &name.key).with_namespace(&name.namespace);
            change.events.push(event.with_payload(Payload::new(&payload)?));
            tokio::task::yield_now().await;
        }
        if !change.events.is_empty() {
            self.log.commit_upkeep(change, None).await?;
        }
        Ok(objects)
    }
}
