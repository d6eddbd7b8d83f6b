//! Moves old batches out of Postgres, by the server's settings or for a run. If there is an archive,
//! nothing leaves until it is in there.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, watch};

use super::expiry;
use super::location::{Location, Profiles};
use super::meter::Meter;
use super::reader::blame;
use super::segment::{Writer, require_present};
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::notices::{self, Archived, Pruned};
use crate::event::{Event, time};
use crate::json::payload::Payload;
use crate::leader::chore::{Chore, periodic};
use crate::log::Log;
use crate::log::lease::Term;
use crate::log::objects::{self, Change, Operation};
use crate::log::prune::Ends;
use crate::log::read::archived::segment_id;
use crate::log::read::meta::Bounds;
use crate::log::segment::Segment;
use crate::views::{Floors, ObjectLimits, Views};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// The floor rises once this part of the age is overdue, so that prunes and files are few.
const STEPS_PER_AGE: u32 = 30;
/// Once the events take the first share of the size, they are cut to the second. The rest is room
/// for what is deleted and not yet freed.
const SIZE_SHARES: [f64; 2] = [0.85, 0.75];
/// Ten times the usual object, so that those which outlive the floor take about a tenth of the size.
const SIZE_PER_OBJECT: u64 = 25_000;
const MIN_SIZE: ByteSize = ByteSize::mb(1);
/// How many of the newest files are looked at before the archive grows.
pub(super) const RECENT_FILES: u32 = 16;
/// How many of the archive's files one prune gives up for deletion.
const MAX_EXPIRED_FILES: usize = 100;
/// How often the leader looks for the parts of killed uploads, after the start of its term.
const LEFTOVERS_INTERVAL: Duration = Duration::from_hours(1);

/// The server's settings.
#[derive(Clone)]
pub struct Policy {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
    /// How many objects of a topic outlive the floor, if annals would not see them end.
    pub objects: u64,
    pub archive: Option<ResourceId>,
    /// How long the views are kept. Without it, as long as the rows.
    pub views_age: Option<Duration>,
    /// How long the archive's files are kept. Without it, for ever.
    pub archive_age: Option<Duration>,
}

impl Policy {
    pub fn object_limits(&self) -> ObjectLimits {
        ObjectLimits { per_topic: self.objects, in_all: self.bytes.map_or(u64::MAX, |bytes| bytes / SIZE_PER_OBJECT) }
    }
}

/// Which batches are old.
#[derive(Clone, Copy)]
pub enum Cut {
    OlderThan(Duration),
    Beyond(u64),
    Through(u64),
}

/// What becomes of them.
#[derive(Clone, Copy)]
pub enum Fate<'a> {
    /// In this Profile, else in the server's, else where the archive is. Without any, they are lost.
    Archived(Option<&'a ResourceId>),
    /// Even those that are in the archive, or in the views. The archive's files are left where they are.
    Lost,
    /// Only those that are in the archive alone, whose files are then deleted.
    Expired,
}

/// Those whom retention waits for.
pub trait Holders: Send + Sync {
    /// The lowest position that one of them has acknowledged.
    fn lowest(&self) -> BoxFuture<'_, Result<Option<u64>>>;
}

pub struct Retention {
    pub(super) log: Log,
    pub(super) views: Views,
    holders: Arc<dyn Holders>,
    pub(super) profiles: Arc<Profiles>,
    pub(super) scratch_dir: PathBuf,
    pub(super) policy: Policy,
    /// Archiving, pruning and erasing take turns.
    pub(super) turn: Mutex<()>,
    pruned: watch::Sender<()>,
}

/// A chore that frees the space below the floor: once at its start, and then after each prune.
struct Cleanup {
    name: &'static str,
    views: Views,
    pruned: watch::Receiver<()>,
    free: Box<Free>,
}

type Free = dyn Fn(&Views) -> BoxFuture<'_, Result<()>> + Send + Sync;

impl Chore for Cleanup {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        async { if self.views.log().bounds().await?.floor > 0 { (self.free)(&self.views).await } else { Ok(()) } }
            .boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        self.pruned.changed().map(drop).boxed()
    }
}

pub fn parse_size(text: &str) -> Result<u64> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= MIN_SIZE);
    size.map(|it| it.0)
        .ok_or_else(|| Error::invalid(format!("must be such as 50GB, and at least 1MB, not {}", excerpt(text))))
}

impl Retention {
    pub fn new(
        views: Views,
        holders: Arc<dyn Holders>,
        profiles: Arc<Profiles>,
        scratch_dir: PathBuf,
        policy: Policy,
    ) -> Self {
        Self {
            log: views.log().clone(),
            views,
            holders,
            profiles,
            scratch_dir,
            policy,
            turn: Mutex::new(()),
            pruned: watch::Sender::new(()),
        }
    }

    /// Makes the leader's chore that prunes by the server's settings.
    pub fn enforcement(self: Arc<Self>, term: Term) -> Box<dyn Chore> {
        let Policy { age, views_age, archive_age, .. } = self.policy;
        let pause = [age, views_age, archive_age].into_iter().flatten().fold(CHECK_INTERVAL, Duration::min);
        periodic("retention", pause, (self, term), |(retention, term)| {
            async move {
                retention.enforce(*term).await.map_err(|error| {
                    retention.log.metrics().retention_failures.inc();
                    error.about("nothing is pruned")
                })
            }
            .boxed()
        })
    }

    /// Makes the leader's chore that deletes the files which `--retain-archive` has given up.
    pub fn file_cleanup(&self, term: Term) -> Box<dyn Chore> {
        let profiles = self.profiles.clone();
        self.cleanup("expired-files", move |_| {
            let profiles = profiles.clone();
            async move { expiry::delete_noted(&profiles, term).await }.boxed()
        })
    }

    /// Makes the leader's chore that deletes the rows below the floor.
    pub fn row_cleanup(&self) -> Box<dyn Chore> {
        self.cleanup("pruned-rows", |views| async { views.log().delete_pruned(&views.tables().await?).await }.boxed())
    }

    /// Makes the leader's chore that drops the partitions below the floor. It is a chore of its own because
    /// it waits for analysts' queries.
    pub fn partition_cleanup(&self) -> Box<dyn Chore> {
        self.cleanup("pruned-partitions", |views| views.log().drop_pruned().boxed())
    }

    /// Makes the leader's chore that removes the parts of killed uploads, be they of backups, exports or the archive.
    pub fn upload_cleanup(&self, term: Term) -> Box<dyn Chore> {
        let state = (self.profiles.clone(), term, SystemTime::now());
        periodic("unfinished-uploads", LEFTOVERS_INTERVAL, state, |(profiles, term, since)| {
            async move {
                let noted = profiles.remove_dead_uploads(*term, *since).await;
                noted.and(profiles.remove_old_staged_files().await)
            }
            .boxed()
        })
    }

    fn cleanup(
        &self,
        name: &'static str,
        free: impl Fn(&Views) -> BoxFuture<'_, Result<()>> + Send + Sync + 'static,
    ) -> Box<dyn Chore> {
        Box::new(Cleanup { name, views: self.views.clone(), pruned: self.pruned.subscribe(), free: Box::new(free) })
    }

    async fn enforce(&self, term: Term) -> Result<()> {
        let by_age = self.policy.age.map(|age| {
            let reason = format!("--retain {}", time::duration(age));
            ([overdue(age), age].map(Cut::OlderThan), reason)
        });
        let by_size = self.policy.bytes.map(|bytes| {
            let reason = format!("--retain-size {}", ByteSize(bytes).display().si());
            (SIZE_SHARES.map(|share| Cut::Beyond((bytes as f64 * share) as u64)), reason)
        });
        for ([overdue, cut], reason) in by_age.into_iter().chain(by_size) {
            if self.log.has_prunable(self.unheld(overdue).await?).await? {
                self.prune(term, cut, Fate::Archived(None), &reason, &Meter::default()).await?;
            }
        }
        if let Some(age) = self.policy.views_age
            && self.views.packed_before(overdue(age)).await?.min(self.bounds().await?.floor)
                > self.views.packs_start().await?
        {
            let reason = format!("--retain-views {}", time::duration(age));
            self.prune(term, Cut::Through(0), Fate::Archived(None), &reason, &Meter::default()).await?;
        }
        if let Some(age) = self.policy.archive_age
            && let before = self.bounds().await?
            && !self.old_files(&before, Cut::OlderThan(age), before.floor, 1).await?.is_empty()
        {
            let reason = format!("--retain-archive {}", time::duration(age));
            self.prune(term, Cut::OlderThan(age), Fate::Expired, &reason, &Meter::default()).await?;
        }
        Ok(())
    }

    async fn bounds(&self) -> Result<Bounds> {
        self.log.bounds().await
    }

    /// The last position that is old. The newest batch never is: the next one follows from it.
    async fn position(&self, cut: Cut) -> Result<u64> {
        let position = match cut {
            Cut::OlderThan(age) => self.log.older_than(age).await?,
            Cut::Beyond(bytes) => self.log.beyond(bytes).await?,
            Cut::Through(position) => position,
        };
        Ok(position.min(self.bounds().await?.head.position.saturating_sub(1)))
    }

    /// The last position that is old, and that nobody holds.
    async fn unheld(&self, cut: Cut) -> Result<u64> {
        Ok(self.position(cut).await?.min(self.holders.lowest().await?.unwrap_or(u64::MAX)))
    }

    /// Copies the old batches to the archive, and gives the last position that is in there.
    pub async fn archive(&self, term: Term, cut: Cut, profile: Option<&ResourceId>, meter: &Meter) -> Result<u64> {
        let _turn = self.turn.lock().await;
        let reached = self.copy(term, self.position(cut).await?, profile, meter).await?;
        reached.ok_or_else(|| Error::invalid("there is no archive yet: give the action a profile"))
    }

    /// Gives nothing if there is nowhere to copy to.
    async fn copy(&self, term: Term, through: u64, profile: Option<&ResourceId>, meter: &Meter) -> Result<Option<u64>> {
        let Bounds { floor, log_id, .. } = self.bounds().await?;
        let mut recent = self.log.last_segments(RECENT_FILES).await?;
        let last = recent.first();
        let Some(profile) = &profile.or(self.policy.archive.as_ref()).or(last.map(|it| &it.profile)).cloned() else {
            return Ok(None);
        };
        let mut after = match last {
            Some(last) => last.last(),
            None => self.log.cursor_at(floor).await?,
        };
        if after.position >= through {
            return Ok(Some(after.position));
        }
        let location = self.profiles.open(profile).await?;
        let start = after.position;
        let progress = meter.part(0.0..0.95);
        let writer = Writer { log: &self.log, log_id, profile, location, scratch_dir: &self.scratch_dir, meter };
        while after.position < through {
            let newest = recent.iter().find(|it| it.profile == *profile);
            require_same_place(&writer.location, newest).await?;
            let segment = writer.write(after, through, &|position| progress(position - start, through - start)).await?;
            // A folder can also be unmounted during the write.
            require_same_place(&writer.location, newest).await?;
            self.log.commit_upkeep(listing(notices::ARCHIVED, &segment)?, Some(term)).await?;
            after = segment.last();
            recent.insert(0, segment);
        }
        // A store that allows no deletion must not keep the log from being pruned.
        if let Err(error) = writer.remove_leftovers(&recent).await {
            tracing::warn!(%error, "what an earlier attempt has left stays in the archive's folder");
        }
        Ok(Some(after.position))
    }

    /// Fails unless the store still has the files with the positions above `after`, up to `through`. They may
    /// have been written long ago, and are about to become the only copy.
    async fn require_archived(&self, mut after: u64, through: u64) -> Result<()> {
        while after < through {
            let segment = self.log.segment_from(after + 1).await?.filter(|it| it.after.position <= after);
            let segment = segment.ok_or_else(|| {
                Error::internal(format!("the list of archived files is damaged: it lacks position {}", after + 1))
            })?;
            let found = async { require_present(&self.profiles.open(&segment.profile).await?, &segment).await };
            found.await.map_err(|error| blame(&segment, &error))?;
            after = segment.last().position;
        }
        Ok(())
    }

    /// Takes the old batches out of Postgres, and gives the log's bounds afterwards.
    pub async fn prune(&self, term: Term, cut: Cut, fate: Fate<'_>, reason: &str, meter: &Meter) -> Result<Bounds> {
        let _turn = self.turn.lock().await;
        let (through, before) = (self.unheld(cut).await?, self.bounds().await?);
        let floor = if matches!(fate, Fate::Expired) { before.floor } else { through.max(before.floor) };
        let mut files = Vec::new();
        let horizon = match fate {
            Fate::Archived(profile) if self.copy(term, floor, profile, meter).await?.is_some() => {
                self.require_archived(before.floor, floor).await?;
                before.horizon
            }
            Fate::Lost | Fate::Expired if floor == before.floor => {
                let most = if matches!(fate, Fate::Expired) { MAX_EXPIRED_FILES } else { usize::MAX };
                files = self.old_files(&before, cut, through.min(floor), most).await?;
                files.last().map_or(before.horizon, |last| last.last().position)
            }
            _ => floor,
        };
        let discarded = match (fate, cut) {
            (Fate::Lost, _) if floor > before.floor => floor,
            (Fate::Lost, Cut::OlderThan(age)) => self.views.packed_before(age).await?,
            (Fate::Lost, _) => through,
            _ => 0,
        };
        let floors = self.floors(floor, horizon, discarded).await?;
        let lost = files.iter().flat_map(|file| &file.groups).flat_map(|group| group.reached.clone()).collect();
        let ends = Ends { floor, horizon, views_floor: floors.packs.max(before.views_floor), lost };
        if (floor, horizon, ends.views_floor) == (before.floor, before.horizon, before.views_floor)
            && floors.packs <= self.views.packs_start().await?
        {
            return Ok(before);
        }

        self.views.wait_for_all(floor).await?;
        let cursor = self.log.cursor_at(floor).await?;
        let pruning = self.log.begin_pruning().await?;
        let forgotten_objects = self.views.prune(&pruning, &before, &ends, floors).await?;
        let views_floor = ends.views_floor;
        let notice = Pruned { floor: cursor, oldest: horizon + 1, views_floor, forgotten_objects, reason };
        let event = Event::new(notices::RETENTION, notices::PRUNED, floor.to_string());
        let mut change = Change { events: vec![event.with_payload(Payload::new(&notice)?)], ..Change::by("") };
        if matches!(fate, Fate::Expired) {
            change.operations.extend(files.iter().map(expiry::note));
        }
        let committed = pruning.commit(term, &before, &ends, change).await;
        // A commit whose answer is lost may have gone through.
        self.pruned.send_replace(());
        committed?;
        tracing::info!(floor, oldest = notice.oldest, views_floor, forgotten_objects, reason, "pruned");
        self.bounds().await
    }

    /// What the packs and the declared Views lose with these ends. Whatever their age, they lose what is `discarded`.
    async fn floors(&self, floor: u64, horizon: u64, discarded: u64) -> Result<Floors> {
        let Some(age) = self.policy.views_age else { return Ok(Floors { packs: floor, declared: horizon }) };
        let aged = self.views.packed_before(age).await?.max(discarded).min(floor);
        Ok(Floors { packs: aged, declared: aged })
    }

    /// The archive's oldest files, as far as all of each is old and at or below `through`.
    async fn old_files(&self, bounds: &Bounds, cut: Cut, through: u64, most: usize) -> Result<Vec<Segment>> {
        let is_old = |segment: &Segment| match cut {
            Cut::OlderThan(age) => time::is_older(segment.recorded_at, age),
            Cut::Through(_) => true,
            // A size is that of Postgres, and says nothing of files.
            Cut::Beyond(_) => false,
        };
        let mut files = Vec::<Segment>::new();
        while files.len() < most
            && let after = files.last().map_or(bounds.horizon, |last| last.last().position)
            && let Some(segment) = self.log.segment_from(after + 1).await?
            && segment.last().position <= through
            && is_old(&segment)
        {
            files.push(segment);
        }
        Ok(files)
    }
}

/// The age at which what is to be kept for `age` is pruned.
fn overdue(age: Duration) -> Duration {
    age.saturating_add(age / STEPS_PER_AGE)
}

/// Fails unless the location has the newest file that was written to it. A folder that is not mounted looks like
/// an empty one, as does a bucket with a mistyped prefix, and writing there would split the archive.
async fn require_same_place(location: &Location, newest: Option<&Segment>) -> Result<()> {
    let Some(newest) = newest else { return Ok(()) };
    match location.entry(&newest.path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::internal(format!(
            "{location} lacks the archive's newest file, {}: mount its folder, correct the Profile, or put the file \
             back. If it is lost for good, archive to a Profile of another name",
            newest.path
        ))),
        found => found.map(drop),
    }
}

/// Puts a file on the log's list, with an event of this type.
pub(super) fn listing(kind: &str, segment: &Segment) -> Result<Change> {
    let (Segment { profile, path, events, bytes, after, .. }, last) = (segment, segment.last());
    let notice = Archived { first: after.position + 1, last, profile, path, events: *events, bytes: *bytes };
    let event = Event::new(notices::RETENTION, kind, last.position.to_string());
    let put = Operation::Put { value: objects::to_value(segment), private: None };
    Ok(Change {
        events: vec![event.with_payload(Payload::new(&notice)?)],
        operations: vec![(segment_id(last.position), put)],
        ..Change::by("")
    })
}
