//! The trackers of one chore, and how they outlast a kill.
//!
//! A tracker is stored with the position that it has read, so the next leader reads on from there and comes to the same
//! state. Notices must not come twice that way. So they are stored together with the trackers that gave them, and only
//! then appended, under a key that makes it safe to do that again.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use super::counting::Index;
use super::rule::Rule;
use super::tracker::Tracker;
use super::{Time, event_of};
use crate::api::alert::{Notice, State};
use crate::error::{Error, Result};
use crate::event::batch::Cursor;
use crate::event::frame::{Append, Frame};
use crate::event::hash::Hash;
use crate::event::{source, time};
use crate::log::Log;
use crate::log::alerts::{AlertRows, FiringRow};
use crate::log::lease::Term;
use crate::log::mirror::local_positions;
use crate::log::write::Request;

/// How often all trackers are stored. The next leader reads again what has come since.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// An Alert that the leader meets for the first time reads the log from its own version on, unless that is older than
/// this, as it is after a restore.
const LOOK_BACK: TimeDelta = TimeDelta::minutes(10);
const APPEND_NOTICES: usize = 1000;
/// The id of the chore's own row.
const OWN_ROW: &str = "";

pub struct Ledger {
    log: Log,
    chore: &'static str,
    term: Term,
    pub alerts: Vec<Followed>,
    /// Its numbers are places in `alerts`.
    pub index: Index,
    /// The rows whose Alerts are not known yet, or no longer.
    unclaimed: HashMap<String, Progress>,
    own: Own,
    checkpoint_at: Instant,
}

pub struct Followed {
    pub rule: Arc<Rule>,
    pub progress: Progress,
    /// Whether its tracker differs from the stored one.
    pub is_changed: bool,
    /// Whether it is to be stored at once.
    is_new: bool,
    /// When an Alert that polls last did so.
    pub polled_at: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    /// The tracker has had all matches up to here.
    pub position: u64,
    pub tracker: Tracker,
}

#[derive(Default, Serialize, Deserialize)]
struct Own {
    /// Every stored tracker has come at least so far. It spares storing those that nothing has matched.
    position: u64,
    /// What may not have been appended yet, and the start of the keys of those appends.
    outbox: Vec<Notice>,
    key: Uuid,
}

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| Error::internal("the stored state of an Alert is damaged"))
}

fn write(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("only string keys")
}

impl Ledger {
    pub async fn load(log: Log, chore: &'static str, term: Term) -> Result<Self> {
        let mut rows = HashMap::<_, _>::from_iter(log.alert_states(chore).await?);
        let own: Own = rows.remove(OWN_ROW).as_deref().map(read).transpose()?.unwrap_or_default();
        let progress = |(id, text): (String, String)| {
            let Progress { position, tracker } = read(&text)?;
            Ok((id, Progress { position: position.max(own.position), tracker }))
        };
        let unclaimed = rows.into_iter().map(progress).collect::<Result<_>>()?;
        let (alerts, index) = Default::default();
        let mut ledger = Self { log, chore, term, alerts, index, unclaimed, own, checkpoint_at: Instant::now() };
        ledger.append_outbox().await?;
        Ok(ledger)
    }

    /// Goes on with these rules, which are current up to `head`.
    pub async fn follow(&mut self, rules: Vec<Arc<Rule>>, head: u64) -> Result<()> {
        let is_same = |(it, rule): (&Followed, &Arc<Rule>)| Arc::ptr_eq(&it.rule, rule);
        if self.alerts.len() == rules.len() && self.alerts.iter().zip(&rules).all(is_same) {
            return Ok(());
        }
        let mut known = HashMap::<_, _>::from_iter(self.alerts.drain(..).map(|it| (it.rule.id.clone(), it)));
        let mut starts = HashMap::new();
        for rule in rules {
            let mut followed = match (known.remove(&rule.id), self.unclaimed.remove(&rule.id)) {
                (Some(followed), _) if Arc::ptr_eq(&followed.rule, &rule) => {
                    self.alerts.push(followed);
                    continue;
                }
                (Some(followed), _) => Followed { rule, is_changed: true, ..followed },
                (None, Some(progress)) => {
                    Followed { rule, progress, is_changed: false, is_new: false, polled_at: None }
                }
                (None, None) => {
                    let (position, time) = match starts.entry(rule.version) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => *new.insert(self.start_of(rule.version, head).await?),
                    };
                    let progress = Progress { position, tracker: Tracker::new(&rule, time) };
                    Followed { rule, progress, is_changed: true, is_new: true, polled_at: None }
                }
            };
            followed.progress.tracker.follow(&followed.rule);
            self.alerts.push(followed);
        }
        self.unclaimed.extend(known.into_iter().map(|(id, it)| (id, it.progress)));
        self.index = Index::new(self.alerts.iter().map(|it| &*it.rule));
        Ok(())
    }

    async fn start_of(&self, version: u64, head: u64) -> Result<(u64, Time)> {
        let now = time::now();
        let Some(position) = local_positions(&self.log, &[version]).await?.remove(&version) else {
            return Ok((head, now));
        };
        let applied = self.log.time_at(position).await?.filter(|time| now - *time < LOOK_BACK);
        Ok(applied.map_or((head, now), |time| (position, time)))
    }

    /// Stores and appends the trackers' notices, and now and then stores all trackers. They speak of the log as it was
    /// up to `read`. After an error, the ledger must be loaded again.
    pub async fn settle(&mut self, read: Cursor) -> Result<()> {
        let is_checkpoint = self.checkpoint_at.elapsed() >= CHECKPOINT_INTERVAL;
        let (mut rows, mut notices) = (AlertRows::default(), Vec::new());
        for (id, Progress { tracker, .. }) in self.unclaimed.drain() {
            notices.extend(tracker.end(time::now()).into_iter().map(|notice| (id.clone(), notice)));
            rows.states.push((id, None));
        }
        let ended = notices.len();
        for Followed { rule, progress, is_changed, is_new, .. } in &mut self.alerts {
            if *is_new || !progress.tracker.notices.is_empty() || is_checkpoint && *is_changed {
                notices.extend(progress.tracker.notices.drain(..).map(|notice| (rule.id.clone(), notice)));
                rows.states.push((rule.id.clone(), Some(write(progress))));
                (*is_changed, *is_new) = (false, false);
            }
        }
        // A new tracker can start before the position that holds for all the others.
        let slowest = self.alerts.iter().map(|it| it.progress.position).min().unwrap_or(self.own.position);
        let position = if is_checkpoint { slowest } else { slowest.min(self.own.position) };
        if is_checkpoint {
            self.checkpoint_at = Instant::now();
        }
        if rows.states.is_empty() && position == self.own.position {
            return Ok(());
        }
        // What an edited Alert resolves comes before what it fires anew, whatever their times.
        notices[ended..].sort_by_key(|(_, notice)| notice.time);
        rows.firing = Vec::from_iter(BTreeMap::from_iter(notices.iter().map(|(id, notice)| firing_row(id, notice))));
        self.own =
            Own { position, outbox: notices.into_iter().map(|(_, notice)| notice).collect(), key: Uuid::new_v4() };
        self.save(rows, read).await?;
        self.append_outbox().await
    }

    async fn save(&self, mut rows: AlertRows, read: Cursor) -> Result<()> {
        rows.states.push((OWN_ROW.to_owned(), Some(write(&self.own))));
        self.log.save_alerts(self.chore, &rows, self.term, read).await
    }

    async fn append_outbox(&mut self) -> Result<()> {
        if self.own.outbox.is_empty() {
            return Ok(());
        }
        for (number, notices) in self.own.outbox.chunks(APPEND_NOTICES).enumerate() {
            let frame = |it: &Notice| Ok(Frame { system: true, time: Some(it.time), ..Frame::new([event_of(it)?]) });
            let append = Append::new(notices.iter().map(frame).collect::<Result<Vec<_>>>()?).source(source::ANNALS);
            let append = append.idempotency_key(format!("alerts-{}-{number}", self.own.key));
            self.log.submit(Request::from_leader(self.term, append)?).await?;
        }
        self.own.outbox.clear();
        self.save(AlertRows::default(), Cursor::default()).await
    }
}

/// One time that a group fires has one id.
fn firing_row(rule_id: &str, notice: &Notice) -> (String, Option<FiringRow>) {
    let group = Hash::of(write(&(&notice.group, notice.since)).as_bytes());
    let row = (notice.state == State::Firing).then(|| FiringRow {
        notice: write(&Notice { details: None, ..notice.clone() }),
        details: notice.details.as_ref().map(write),
    });
    (format!("{rule_id}/{}", hex::encode(&group.as_bytes()[..16])), row)
}
