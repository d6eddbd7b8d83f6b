//! Lists a kind, and records how it differs from what the log holds.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;

use super::ActiveRecorder;
use super::requests::Requests;
use super::resume::Cursor;
use crate::error::{ErrorKind, Result};
use crate::event::time;
use crate::json::payload::Payload;
use crate::kubernetes::ChangeKind;
use crate::kubernetes::api::discovery::Collection;
use crate::kubernetes::inventory::{Inventory, Known};
use crate::kubernetes::record::Record;

const PAGE_OBJECTS: usize = 500;
/// A watch that has just ended in good order can find its version gone, if its kind is quiet and has
/// no bookmarks. Within this time, what shows no change is taken to have had none.
pub const INSTANT: TimeDelta = TimeDelta::seconds(1);

#[derive(Deserialize)]
pub struct Page {
    pub metadata: PageMetadata,
    items: Option<Vec<Payload>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    #[serde(default)]
    r#continue: String,
}

struct Comparison<'a> {
    recorder: &'a ActiveRecorder<'a>,
    collection: &'a Collection,
    inventory: Inventory<'a>,
    /// The cluster's version, as of which all pages are.
    version: String,
    /// Since when nothing has been heard, unless this is the first list or the gap has been told.
    unheard_since: Option<DateTime<Utc>>,
    /// Whether there was a version from which a watch could have gone on, had the cluster kept its changes.
    had_version: bool,
    /// The recorded objects that the list has not shown so far, by uid.
    unlisted: HashMap<String, Known>,
    /// Their uids by namespace and name.
    uids: HashMap<(String, String), String>,
}

impl ActiveRecorder<'_> {
    /// Leaves the kind's cursor valid.
    pub(super) async fn relist(&self, requests: Requests<'_>, collection: &Collection) -> Result<()> {
        let _turn = self.lists.acquire().await;
        let (name, started, mut size) = (collection.cursor_name(), time::now(), PAGE_OBJECTS);
        let before = self.recording.cursor(&name);
        let mut page = read_page(requests, collection, "", &mut size).await?;
        // The server may have made the first page wait.
        let listed_at = time::now();
        if let Some(since) = self.recording.ended_at(collection) {
            let reason = format!("{} was not among the recorded kinds", collection.topic());
            self.recording.record_gap(collection, since, reason).await?;
        }
        self.recording.update(|state| state.start(collection));
        // If this is cut short, no watch may go on from the old version, and the next list is not the first.
        self.recording
            .advance(&name, Cursor { is_valid: false, heard_at: before.heard_at.or(Some(started)), ..before.clone() });
        let inventory = self.recording.inventory(collection).await?;
        let unlisted = inventory.existing().await?;
        let mut comparison = Comparison {
            recorder: self,
            collection,
            inventory,
            version: page.metadata.resource_version.clone(),
            // At the same version, nothing at all has been written.
            unheard_since: before.heard_at.filter(|_| before.version != page.metadata.resource_version),
            had_version: !before.version.is_empty(),
            uids: unlisted.iter().map(|(uid, it)| ((it.namespace.clone(), it.name.clone()), uid.clone())).collect(),
            unlisted,
        };
        // An object may come and go at any time, but an Event stays for a while.
        let lifetime = TimeDelta::from_std(self.cluster.event_lifetime).ok().filter(|_| collection.holds_events());
        if before.heard_at.is_some_and(|heard_at| listed_at - heard_at >= lifetime.unwrap_or(INSTANT)) {
            comparison.record_gap("some may have come and gone").await?;
        }
        loop {
            comparison.compare(page.items.unwrap_or_default()).await?;
            if page.metadata.r#continue.is_empty() {
                break;
            }
            page = read_page(requests, collection, &page.metadata.r#continue, &mut size).await?;
        }
        for uid in Vec::from_iter(comparison.unlisted.keys().cloned()) {
            comparison.vanish(&uid).await?;
        }
        self.recording.advance(&name, Cursor { version: comparison.version, is_valid: true, heard_at: Some(started) });
        self.recording.save().await
    }
}

/// Lowers `size` until the page is within the limit.
async fn read_page(requests: Requests<'_>, collection: &Collection, after: &str, size: &mut usize) -> Result<Page> {
    loop {
        let limit = size.to_string();
        let query = [("limit", limit.as_str()), ("continue", after)];
        let page = match after {
            "" => requests.get(&collection.path(), &query).await,
            _ => requests.get_later_page(&collection.path(), &query).await,
        };
        match page {
            Err(error) if error.kind() == ErrorKind::TooLarge && *size > 1 => *size = size.div_ceil(4),
            page => return page,
        }
    }
}

impl Comparison<'_> {
    async fn compare(&mut self, items: Vec<Payload>) -> Result<()> {
        let mut records = Vec::new();
        for item in items {
            records.extend(self.recorder.read(self.collection, item.json()).await?);
        }
        let mut events = HashMap::new();
        if self.collection.holds_events() {
            events = self.inventory.events(&Vec::from_iter(records.iter().map(|it| &*it.object.metadata.uid))).await?;
        }
        for record in records {
            let metadata = &record.object.metadata;
            let known = events.remove(&metadata.uid).or_else(|| self.unlisted.remove(&metadata.uid));
            if known.as_ref().is_some_and(|known| known.resource_version == metadata.resource_version) {
                continue;
            }
            // Its namesake's deletion must come first, or that would be the last word on the name.
            if let Some(namesake) = self.uids.remove(&(metadata.namespace.clone(), metadata.name.clone())) {
                self.vanish(&namesake).await?;
            }
            match &record.occurrence {
                Some(it) if it.count() <= known.as_ref().map_or(0, |known| known.count).saturating_add(1) => {}
                Some(_) => self.record_gap("some repeats show only in a count").await?,
                None => self.record_gap("some have changed, perhaps more than once").await?,
            }
            let change = known.map_or(ChangeKind::Added, |_| ChangeKind::Modified);
            self.recorder.recording.add(record, change, time::now()).await;
        }
        Ok(())
    }

    /// Records the deletion of an object that the list has not shown.
    async fn vanish(&mut self, uid: &str) -> Result<()> {
        if let Some(known) = self.unlisted.remove(uid) {
            self.record_gap("some have gone, perhaps after further changes").await?;
            let last = self.inventory.last_state(&known).await?;
            self.recorder.recording.add_vanished(Record::gone(last.json(), &self.version)?).await;
        }
        Ok(())
    }

    async fn record_gap(&mut self, finding: &str) -> Result<()> {
        let Some(since) = self.unheard_since.take() else { return Ok(()) };
        let place = self.collection.namespace.as_ref().map(|_| " in one namespace").unwrap_or_default();
        let kind = self.collection.topic();
        let reason = match self.had_version {
            true => format!("the cluster no longer had the changes of each {kind}{place}, and {finding}"),
            false => format!("each {kind}{place} had to be listed anew, and {finding}"),
        };
        self.recorder.recording.record_gap(self.collection, since, reason).await
    }
}
