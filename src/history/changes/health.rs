//! Turns reports into each object's states over time, and into problems that have a start, an end and a count.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Place;
use super::listings::{Notice, What};
use crate::api::incident::ProblemKind;
use crate::api::timeline::Tone;
use crate::error::Result;
use crate::event::text::shorten;
use crate::event::time;
use crate::history::incident::problems::PAUSE;
use crate::history::observation::{News, Ref, Report, State, Trouble, id, memo};
use crate::views::{Statement, key_part};

/// Of one object.
const MAX_EPISODES: usize = 16;
const MAX_VOTERS: usize = 100;
const CAUSE_CHARACTERS: usize = 500;
const STATE_CHARACTERS: usize = 60;
/// A new Service has no endpoints until its Pods are ready. If they are within this time, that was no problem.
const START_UP: TimeDelta = TimeDelta::minutes(2);
/// An object's own time is cut to the second, or is by another clock. If it is this recent, the event's time is better.
const PROMPT: TimeDelta = TimeDelta::seconds(2);
/// The end of what has turned out to be no problem. It is so long ago that nothing goes on from it.
const WITHDRAWN: Time = DateTime::UNIX_EPOCH;
/// Stands for all who vote.
const VOTERS: &str = "votes";

type Time = DateTime<Utc>;

/// An object's last row.
#[derive(Deserialize)]
pub struct Known {
    position: u64,
    ord: usize,
    epoch: u32,
    since: Time,
    is_open: bool,
    root: Uuid,
    /// A [`Memory`], as JSON.
    memory: String,
}

/// All that has been reported of one object, and still holds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    state: Option<State>,
    /// Whether each voter sees trouble.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    votes: BTreeMap<String, bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    episodes: Vec<Episode>,
}

/// The last trouble of one part, with its repeats.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Episode {
    reporter: String,
    part: String,
    /// The part's total as last reported.
    total: u64,
    /// Whether it has lasted since the first vote.
    is_initial: bool,
    /// Whether it ends when the object is well.
    is_until_well: bool,
    problem: Problem,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Problem {
    id: Uuid,
    kind: ProblemKind,
    cause: String,
    count: u64,
    since: Time,
    resumed: Time,
    until: Option<Time>,
}

/// The columns that states and problems share.
#[derive(Clone, Serialize)]
struct About {
    position: u64,
    object: Uuid,
    source: String,
    topic: String,
    namespace: String,
    label: String,
    lineage: String,
    lineage_ids: Vec<Uuid>,
    root: Uuid,
}

#[derive(Serialize)]
struct StateRow {
    #[serde(flatten)]
    about: About,
    ord: usize,
    epoch: u32,
    host: Option<Uuid>,
    since: Time,
    until: Option<Time>,
    state: Option<String>,
    tone: Tone,
    memory: String,
}

#[derive(Serialize)]
struct ProblemRow {
    #[serde(flatten)]
    about: About,
    #[serde(flatten)]
    problem: Problem,
}

/// The end of a row of states.
#[derive(Serialize)]
struct Closing {
    object: Uuid,
    position: u64,
    ord: usize,
    until: Time,
}

/// The end of all that is known of a kind, or with an empty one of a source.
#[derive(Serialize)]
struct Ending {
    source: String,
    topic: String,
    position: u64,
    until: Time,
}

#[derive(Default)]
pub struct Health {
    known: HashMap<Uuid, Known>,
    states: Vec<StateRow>,
    /// The place in `states` of each object's last row, if it is there.
    newest: HashMap<Uuid, usize>,
    closings: Vec<Closing>,
    /// With `None`, it has turned out to be no problem.
    problems: BTreeMap<Uuid, Option<ProblemRow>>,
    endings: Vec<Ending>,
}

impl Health {
    pub fn recall(&mut self, id: Uuid, known: Known) {
        self.known.insert(id, known);
    }

    pub(super) fn take_notice(&mut self, place: &Place, Notice { kind, what }: &Notice) {
        if *what == What::Ended {
            let topic = kind.split('.').next().unwrap_or_default().to_owned();
            self.endings.push(Ending {
                source: place.source.clone(),
                topic,
                position: place.position,
                until: place.time,
            });
        }
    }

    pub(super) fn take(&mut self, place: &Place, report: Report, label: String, lineage: &[Ref]) {
        let object = report.subject.object.id(&place.source);
        let known = self.known.get(&object).filter(|known| known.epoch == place.epoch);
        let before: Memory = known.and_then(|it| serde_json::from_str(&it.memory).ok()).unwrap_or_default();
        // Reporters have clocks of their own, and an object's rows must follow each other.
        let now = known.map_or(place.time, |known| known.since.max(place.time));
        let Ref { topic, namespace, .. } = report.subject.object.clone();
        let mut memory = before.clone();
        let lineage_ids = Vec::from_iter(lineage.iter().map(|it| it.id(&place.source)));
        let root = lineage_ids.last().copied().unwrap_or(object);
        // An Event can be recorded before its Pod, and only the Pod tells whose problem it is.
        let has_new_owners = known.is_some_and(|known| known.root != root && lineage_ids.contains(&known.root));
        let mut problems = if has_new_owners { memory.problems() } else { Vec::new() };
        problems.extend(memory.take(report, now, &format!("{object} {} {}", place.position, place.ord)));
        let (state, tone) = memory.shown();
        let is_open = state.is_some() && !memory.state.as_ref().is_some_and(|it| it.is_final);
        // A row that was closed when its kind ceased to be recorded is followed by one that says the same.
        if memory == before && problems.is_empty() && known.map_or(!is_open, |known| known.is_open || !is_open) {
            return;
        }

        let host = memory.state.as_ref().and_then(|it| it.host.as_ref()).map(|host| host.id(&place.source));
        let about = About {
            position: place.position,
            object,
            source: place.source.clone(),
            topic,
            namespace,
            label,
            lineage: memo(&lineage),
            root,
            lineage_ids,
        };
        for (id, problem) in problems {
            self.problems.insert(id, problem.map(|problem| ProblemRow { about: about.clone(), problem }));
        }
        match (self.newest.insert(object, self.states.len()), known) {
            (Some(row), _) => _ = self.states[row].until.get_or_insert(now),
            (None, Some(it)) if it.is_open => {
                self.closings.push(Closing { object, position: it.position, ord: it.ord, until: now });
            }
            _ => {}
        }
        let (position, ord, epoch, memory) = (place.position, place.ord, place.epoch, memo(&memory));
        self.known.insert(object, Known { position, ord, epoch, since: now, is_open, root, memory: memory.clone() });
        let until = (!is_open).then_some(now);
        self.states.push(StateRow { about, ord, epoch, host, since: now, until, state, tone, memory });
    }

    pub fn into_statements(self) -> Result<Vec<Statement>> {
        let withdrawn = self.problems.iter().filter(|(_, row)| row.is_none()).map(|(id, _)| id);
        Ok(vec![
            Statement::new(include_str!("close_states.sql"), self.closings)?,
            Statement::insert("states", self.states)?,
            Statement::new(include_str!("store_problems.sql"), self.problems.values().flatten())?,
            Statement::new(
                "DELETE FROM annals.projected_problems WHERE id = ANY (ARRAY(SELECT json_array_elements_text($1::json)::uuid))",
                withdrawn,
            )?,
            Statement::new(include_str!("end_kinds.sql"), self.endings)?,
        ])
    }
}

/// The problems that a report has changed. With `None`, one is withdrawn.
type Updates = Vec<(Uuid, Option<Problem>)>;

impl Memory {
    /// `seed` tells the problems that start with this report from all others.
    fn take(&mut self, Report { reporter, news, mut troubles, .. }: Report, now: Time, seed: &str) -> Updates {
        let mut reporter = key_part(&reporter);
        let mut is_initial = false;
        let is_until_well = matches!(news, News::UntilWell);
        let mut updates = Vec::new();
        match news {
            News::None => {}
            News::UntilWell => {
                let lasts = self.state.as_ref().is_some_and(|state| !is_well(state));
                troubles.iter_mut().for_each(|trouble| trouble.lasts = lasts);
            }
            News::State(state) => {
                let ended = self.episodes.iter_mut().filter(|it| it.is_until_well && is_well(&state));
                updates.extend(ended.filter_map(|it| it.end(now)));
                self.state = Some(State { words: shorten(&state.words, STATE_CHARACTERS).into_owned(), ..state });
            }
            News::Gone => {
                let episodes = std::mem::take(self).episodes;
                return episodes.into_iter().filter_map(|mut it| it.end(now)).collect();
            }
            News::Vote(vote) => {
                is_initial = self.votes.is_empty();
                self.votes.remove(&reporter);
                self.votes.extend(vote.filter(|_| self.votes.len() < MAX_VOTERS).map(|vote| (reporter, vote)));
                troubles.retain(|_| !self.votes.is_empty() && self.votes.values().all(|vote| *vote));
                reporter = VOTERS.to_owned();
            }
        }
        troubles.truncate(MAX_EPISODES);
        troubles.iter_mut().for_each(|trouble| trouble.part = key_part(&trouble.part));
        // What a reporter no longer mentions is over.
        let is_over = |it: &Episode| it.reporter == reporter && troubles.iter().all(|trouble| trouble.part != it.part);
        updates.extend(self.episodes.iter_mut().filter(|it| is_over(it)).filter_map(|it| it.end(now)));
        for trouble in troubles {
            let place = self.episodes.iter().position(|it| it.reporter == reporter && it.part == trouble.part);
            let last = place.map(|place| self.episodes.remove(place));
            let id = id(&[seed, &reporter, &trouble.part]);
            let episode = Episode::after(last, trouble, now, id, &mut updates);
            let episode = episode.map(|it| Episode {
                reporter: reporter.clone(),
                is_initial: it.is_initial || is_initial,
                is_until_well,
                ..it
            });
            self.episodes.splice(place.map_or(self.episodes.len()..self.episodes.len(), |at| at..at), episode);
        }
        while self.episodes.len() > MAX_EPISODES {
            let oldest = self.episodes.iter().position(|it| it.problem.until.is_some()).unwrap_or(0);
            updates.extend(self.episodes.remove(oldest).end(now));
        }
        updates
    }

    /// All that are remembered, and have not been withdrawn.
    fn problems(&self) -> Updates {
        let problems = self.episodes.iter().map(|it| &it.problem).filter(|it| it.until != Some(WITHDRAWN));
        problems.map(|it| (it.id, Some(it.clone()))).collect()
    }

    /// The words and the tone of its bar. Trouble that others report shows even if the object itself says nothing.
    fn shown(&self) -> (Option<String>, Tone) {
        let lasting = self.episodes.iter().map(|it| &it.problem).find(|it| it.until.is_none());
        match (&self.state, lasting) {
            (Some(state), Some(_)) if state.tone == Tone::Bad => (Some(state.words.clone()), Tone::Bad),
            (_, Some(problem)) => (Some(problem.kind.title(problem.count).to_owned()), Tone::Bad),
            (Some(state), None) => (Some(state.words.clone()), state.tone),
            (None, None) => (None, Tone::Plain),
        }
    }
}

fn is_well(state: &State) -> bool {
    state.tone == Tone::Good || state.is_final
}

impl Episode {
    /// What the part's episode is after this trouble. A new problem gets the `id`.
    fn after(last: Option<Self>, trouble: Trouble, now: Time, id: Uuid, updates: &mut Updates) -> Option<Self> {
        let Trouble { part, kind, cause, total, lasts, time } = trouble;
        let total = total.min(u32::MAX.into());
        let rise = total.saturating_sub(last.as_ref().map_or(0, |it| it.total));
        if !lasts && rise == 0 {
            let mut last = last?;
            updates.extend(last.end(now));
            return Some(last);
        }
        let time = time.and_then(time::storable).filter(|time| now - *time > PROMPT).unwrap_or(now);
        let cause = shorten(&cause, CAUSE_CHARACTERS).into_owned();
        let goes_on = |it: &Self| it.problem.kind == kind && it.problem.until.is_none_or(|end| time - end <= PAUSE);
        let mut episode = match last.clone() {
            Some(mut it) if goes_on(&it) => {
                let has_paused = it.problem.until.is_some();
                it.is_initial &= !has_paused;
                it.problem.resumed = if has_paused { time.max(it.problem.resumed) } else { it.problem.resumed };
                it.problem.count += if has_paused && total == 0 { 1 } else { rise };
                it
            }
            other => {
                updates.extend(other.and_then(|mut it| it.end(now)));
                let problem = Problem {
                    id,
                    kind,
                    cause: String::new(),
                    count: rise.max(1),
                    since: time,
                    resumed: time,
                    until: None,
                };
                Self { reporter: String::new(), part, total, is_initial: false, is_until_well: false, problem }
            }
        };
        episode.total = episode.total.max(total);
        episode.problem.cause = cause;
        episode.problem.until = (!lasts).then(|| time.max(episode.problem.resumed));
        if last.is_none_or(|last| last.problem != episode.problem) {
            updates.push((episode.problem.id, Some(episode.problem.clone())));
        }
        Some(episode)
    }

    /// Returns the update of its problem, unless that had ended before.
    fn end(&mut self, now: Time) -> Option<(Uuid, Option<Problem>)> {
        if self.problem.until.is_some() {
            return None;
        }
        if self.is_initial && now - self.problem.since < START_UP {
            self.problem.until = Some(WITHDRAWN);
            return Some((self.problem.id, None));
        }
        self.problem.until = Some(now.max(self.problem.since));
        Some((self.problem.id, Some(self.problem.clone())))
    }
}
