//! The leader's chore that carries erasures out. Each step is safe to repeat, so it keeps no state of its own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};

use super::KIND;
use crate::api::resource::id::ResourceId;
use crate::archive::meter::Meter;
use crate::archive::reader::blame;
use crate::archive::retention::{RECENT_FILES, Retention, listing};
use crate::archive::segment::{Writer, manifest_of};
use crate::error::{ErrorKind, Result};
use crate::event::batch::Cursor;
use crate::event::erasure::Place;
use crate::event::{Event, notices};
use crate::leader::chore::Chore;
use crate::log::lease::Term;
use crate::log::mirror::Mirror;
use crate::log::objects::{Change, Operation};

pub const CHORE: &str = "erasures";
/// While the log grows, it looks this often whether one has been asked for.
const ROUND_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Files {
    /// Each file with one of the events, which loses those payloads.
    All,
    /// Those of them that an earlier attempt has replaced. They are only listed as they are.
    Changed,
}

struct Eraser {
    retention: Arc<Retention>,
    term: Term,
    pending: Mirror<()>,
    /// The head of the log before the last round.
    seen: Cursor,
}

impl Retention {
    pub fn eraser(self: Arc<Self>, term: Term) -> Box<dyn Chore> {
        Box::new(Eraser { retention: self, term, pending: super::mirror(), seen: Cursor::default() })
    }
}

impl Chore for Eraser {
    fn name(&self) -> String {
        CHORE.to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        async {
            let log = &self.retention.log;
            self.seen = log.head();
            self.pending.refresh(log).await?;
            if self.pending.iter().next().is_none() {
                return Ok(());
            }
            for (id, object) in log.objects(&[KIND]).await? {
                self.erase(&object.parse::<Vec<Place>>()?).await?;
                tracing::info!(id = id.name, "an erasure is finished");
                let events = vec![Event::new(notices::ERASURE, notices::ERASURE_FINISHED, &id.name)];
                let change = Change { events, operations: vec![(id, Operation::Delete)], ..Change::by("") };
                log.commit_upkeep(change, Some(self.term)).await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        tokio::time::sleep(ROUND_PAUSE).then(|()| self.retention.log.head_moved(self.seen)).boxed()
    }
}

impl Eraser {
    async fn erase(&self, places: &[Place]) -> Result<()> {
        let Retention { log, views, turn, .. } = &*self.retention;
        // Meanwhile no payload moves from a copy that is yet to be erased to one that has been.
        let _turn = turn.lock().await;
        // After a crash or a restore, a projection may be waiting for a file that is not as it is listed.
        self.rewrite_files(places, Files::Changed).await?;
        // A payload tells which object its event is a version of, so the projections must have read it.
        views.wait_for_all(places.last().map_or(0, |(position, _)| *position)).await?;
        log.erase_rows(places).await?;
        log.erase_quotations().await?;
        self.rewrite_files(places, Files::All).await?;
        self.remove_unlisted_files().await?;
        views.forget(places).await
    }

    async fn rewrite_files(&self, mut places: &[Place], files: Files) -> Result<()> {
        let log = &self.retention.log;
        while let Some((position, _)) = places.first()
            && let Some(listed) = log.segment_from(*position).await?
        {
            let own;
            (own, places) =
                places.split_at(places.partition_point(|(position, _)| *position <= listed.last().position));
            if own.last().is_some_and(|(position, _)| *position > listed.after.position) {
                let meter = Meter::default();
                let rewritten = async {
                    let writer = self.writer(&listed.profile, &meter).await?;
                    match files {
                        Files::All => writer.rewrite(&listed, own).await.map(Some),
                        Files::Changed if writer.is_as_listed(&listed).await? => Ok(None),
                        Files::Changed => writer.rewrite(&listed, &[]).await.map(Some),
                    }
                };
                if let Some(segment) = rewritten.await.map_err(|error| blame(&listed, &error))? {
                    log.commit_upkeep(listing(notices::FILE_REWRITTEN, &segment)?, Some(self.term)).await?;
                }
            }
        }
        Ok(())
    }

    /// What an interrupted attempt has written holds the payloads too, and the next attempt would adopt it.
    async fn remove_unlisted_files(&self) -> Result<()> {
        let Retention { log, policy, .. } = &*self.retention;
        let recent = log.last_segments(RECENT_FILES).await?;
        let Some(profile) = policy.archive.as_ref().or(recent.first().map(|it| &it.profile)) else { return Ok(()) };
        let after = match recent.first() {
            Some(last) => last.last(),
            None => log.cursor_at(log.bounds().await?.floor).await?,
        };
        let meter = Meter::default();
        let writer = self.writer(profile, &meter).await?;
        for (file, _) in writer.unlisted(after).await? {
            for path in [manifest_of(&file.path), file.path] {
                let deleted = writer.location.delete(&[path]).await;
                deleted.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            }
        }
        writer.remove_leftovers(&recent).await
    }

    async fn writer<'a>(&'a self, profile: &'a ResourceId, meter: &'a Meter) -> Result<Writer<'a>> {
        let Retention { log, profiles, scratch_dir, .. } = &*self.retention;
        let (log_id, location) = (log.bounds().await?.log_id, profiles.open(profile).await?);
        Ok(Writer { log, log_id, profile, location, scratch_dir, meter })
    }
}
