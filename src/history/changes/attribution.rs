//! Finds the request behind a change. A wrong name is worse than none, so any doubt gives none.
//!
//! The traps are requests that succeed without writing. A patch that changes nothing is answered with the version that
//! somebody else wrote, and a record without bodies does not show that a deletion was a dry run.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::order::{self, Seen};
use crate::api::changes::Evidence;
use crate::error::Result;
use crate::event::time;
use crate::history::observation::{Agent, Clue, Request, Verb, id};
use crate::views::{Logged, Statement};

/// How many requests of each sort `candidates.sql` gives for one change.
const MAX_REQUESTS: usize = 30;
const SECOND: TimeDelta = TimeDelta::seconds(1);
/// How long a version may take from its write to the log, unless it is known to be late.
const PROMPT: TimeDelta = TimeDelta::seconds(5);
/// The longest that the API server works on a request.
const LONGEST_REQUEST: TimeDelta = TimeDelta::seconds(60);

type Time = DateTime<Utc>;

/// The columns of a change by which its request is looked for.
#[derive(Serialize)]
pub struct Search {
    address: Uuid,
    collection: Option<Uuid>,
    revision: Uuid,
    window_start: Time,
    window_end: Time,
    clue: Question,
}

#[derive(Serialize, Deserialize)]
struct Question {
    #[serde(flatten)]
    clue: Clue,
    /// When the version was recorded.
    seen: Time,
}

#[derive(Serialize)]
pub struct RequestRow {
    position: u64,
    ord: usize,
    source: String,
    address: Uuid,
    revision: Option<Uuid>,
    received: Time,
    request: Request,
}

/// What `candidates.sql` is told of a new row.
#[derive(Default, Serialize)]
struct Fresh {
    position: u64,
    ord: usize,
    address: Option<Uuid>,
    revision: Option<Uuid>,
    received: Option<Time>,
}

#[derive(Deserialize)]
struct Candidates {
    position: u64,
    ord: usize,
    question: Question,
    /// Those that were answered with the change's version, oldest first.
    named: Vec<Request>,
    /// All in its window of time.
    near: Vec<Request>,
}

#[derive(Serialize)]
struct Answer<'a> {
    position: u64,
    ord: usize,
    time: Option<Time>,
    evidence: Option<Evidence>,
    agent: Option<Agent>,
    actor: Option<&'a str>,
    impersonator: Option<&'a str>,
    program: Option<&'a str>,
}

impl Search {
    /// `seen` is the time of the version's event, and `last` that of the object's intent before.
    pub fn new(source: &str, clue: Clue, seen: Time, last: Option<Time>) -> Self {
        let clue = Clue { written: clue.written.and_then(time::storable), ..clue };
        let written = clue.written.filter(|_| !clue.is_merged);
        let start = match written {
            Some(written) => (written - LONGEST_REQUEST).max(last.unwrap_or_default()),
            // The time before may have been cut to its second, and the request of that change must stay out.
            None if clue.is_late => last.map_or(DateTime::UNIX_EPOCH, |last| last + SECOND),
            None => (seen - LONGEST_REQUEST).max(last.unwrap_or_default()),
        };
        let storable = |it| time::storable(it).unwrap_or(seen);
        Self {
            address: id(&[source, &clue.address]),
            collection: clue.collection.as_ref().map(|collection| id(&[source, collection])),
            revision: id(&[source, &clue.revision]),
            window_start: storable(start),
            window_end: storable(written.unwrap_or(seen) + SECOND),
            clue: Question { clue, seen },
        }
    }
}

impl RequestRow {
    pub fn new(at: Logged<'_>, request: Request) -> Self {
        let Request { source, address, revision, received, .. } = &request;
        Self {
            position: at.batch.position,
            ord: at.ord,
            source: source.clone(),
            address: id(&[source, address]),
            revision: revision.as_ref().map(|revision| id(&[source, revision])),
            received: *received,
            request,
        }
    }
}

/// Stores the requests, and attributes the changes that they may be behind.
pub fn add_requests(rows: &[RequestRow]) -> Result<[Statement; 2]> {
    let fresh = rows.iter().map(|it| Fresh {
        address: Some(it.address),
        revision: it.revision,
        received: Some(it.received),
        ..Fresh::default()
    });
    Ok([Statement::insert("requests", rows)?, attribute(fresh)?])
}

/// Attributes the changes at these positions and ords.
pub fn of_changes(places: impl Iterator<Item = (u64, usize)>) -> Result<Statement> {
    attribute(places.map(|(position, ord)| Fresh { position, ord, ..Fresh::default() }))
}

fn attribute(fresh: impl Iterator<Item = Fresh>) -> Result<Statement> {
    Statement::read(include_str!("candidates.sql"), fresh, |all: Vec<Candidates>| {
        let answers = all.iter().map(|Candidates { position, ord, question, named, near }| {
            let (request, evidence) = question.answer(named, near).unzip();
            Answer {
                position: *position,
                ord: *ord,
                time: request.map(|it| it.finished).filter(|time| question.seen - *time > PROMPT),
                evidence,
                agent: request.map(|it| it.agent),
                actor: request.map(|it| &*it.actor),
                impersonator: request.map(|it| &*it.impersonator),
                program: request.map(|it| &*it.program),
            }
        });
        let seen = all.iter().map(|it| Seen { position: it.position, ord: it.ord, seen: it.question.seen });
        Ok(vec![Statement::new(include_str!("attribute.sql"), answers)?, order::keep(seen)?])
    })
}

impl Question {
    fn answer<'r>(&self, named: &'r [Request], near: &'r [Request]) -> Option<(&'r Request, Evidence)> {
        let is_crowded = near.len() >= MAX_REQUESTS;
        let (request, evidence) = if self.clue.is_merged {
            self.of_several(named, near).filter(|_| !is_crowded)?
        } else {
            let named = Vec::from_iter(named.iter().filter(|it| self.fits(it) && self.may_have_written(it)));
            let unnamed = Vec::from_iter(near.iter().filter(|it| it.revision.is_none() && self.fits(it)));
            match named.first() {
                Some(first) => self.by_version(first, &named, &unnamed)?,
                None => (self.by_time(&unnamed).filter(|_| !is_crowded)?, Evidence::NameAndTime),
            }
        };
        // With no time to go by, it may have changed nothing, after a true request that was lost.
        let is_guess = self.clue.is_blind && self.clue.written.is_none() && !request.has_written;
        (!is_guess && request.verb != Verb::DeleteCollection).then_some((request, evidence))
    }

    /// Whether nothing that is known of the version rules the request out.
    fn fits(&self, request: &Request) -> bool {
        let Clue { verb, written, program, .. } = &self.clue;
        (request.verb == *verb || request.verb == Verb::DeleteCollection)
            && program.as_ref().is_none_or(|program| request.program.is_empty() || request.program == *program)
            && written.is_none_or(|second| request.received < second + SECOND && request.finished >= second)
    }

    /// Whether it has ended so shortly before the version was recorded that it can be behind it.
    fn is_recent(&self, request: &Request) -> bool {
        self.clue.written.is_some() || self.clue.is_late || request.finished >= self.seen - PROMPT
    }

    /// For a request that was answered with the version. One that came after that was recorded has changed nothing,
    /// unless it is the clocks that differ, and the cluster's own time and program bear it out.
    fn may_have_written(&self, request: &Request) -> bool {
        let is_borne_out = self.clue.written.is_some() && self.clue.program.as_ref() == Some(&request.program);
        (request.has_written || request.received <= self.seen || is_borne_out)
            && (!request.may_be_dry || self.is_recent(request))
    }

    /// The first request that was answered with a version has written it, unless another ran beside it.
    fn by_version<'r>(
        &self,
        first: &'r Request,
        named: &[&Request],
        unnamed: &[&Request],
    ) -> Option<(&'r Request, Evidence)> {
        let is_sure = first.has_written && !first.may_be_dry;
        let is_beside = |it: &Request| it.received < first.finished && it.finished + SECOND * 2 >= first.received;
        let timely = unnamed.iter().filter(|it| it.received <= self.seen && self.is_recent(it));
        let mut rivals = named.iter().chain(timely).filter(|it| !is_same(it, first));
        if !is_sure && rivals.any(|it| first.may_be_dry || is_beside(it)) {
            return None;
        }
        // Without any time to go by, the true first request may be missing from the audit log.
        let is_untimed = self.clue.is_late && self.clue.written.is_none() && !first.has_written;
        Some((first, if is_untimed || first.may_be_dry { Evidence::NameAndTime } else { Evidence::Exact }))
    }

    fn by_time<'r>(&self, unnamed: &[&'r Request]) -> Option<&'r Request> {
        let (before, after): (Vec<&Request>, Vec<_>) =
            unnamed.iter().filter(|it| self.is_recent(it)).partition(|it| it.received <= self.seen);
        let last = *before.iter().max_by_key(|it| (it.verb != Verb::DeleteCollection, it.received))?;
        // If this server's clock is behind the cluster's, the true request seems to come after its version.
        let is_nearer = |it: &&Request| it.finished - self.seen < self.seen - last.finished;
        let mut rivals = before.iter().copied().chain(after.into_iter().filter(is_nearer));
        rivals.all(|it| is_same(it, last)).then_some(last)
    }

    /// A version that was found after a gap has a name only if one actor has made all the requests since the last.
    fn of_several<'r>(&self, named: &'r [Request], near: &'r [Request]) -> Option<(&'r Request, Evidence)> {
        let is_before = |it: &&Request| it.received <= self.seen;
        let last = near.iter().filter(is_before).rfind(|it| self.fits(it))?;
        let is_rival = |it: &Request| !is_same(it, last) && (it.agent != Agent::Controller || self.fits(it));
        let is_named = named.first().is_some_and(|it| is_same(it, last) && it.has_written && !it.may_be_dry);
        (!near.iter().filter(is_before).any(is_rival))
            .then_some((last, if is_named { Evidence::Exact } else { Evidence::NameAndTime }))
    }
}

fn is_same(one: &Request, other: &Request) -> bool {
    (&one.actor, &one.impersonator, one.agent) == (&other.actor, &other.impersonator, other.agent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Time {
        DateTime::from_timestamp_millis(1_000_000 + millis).unwrap()
    }

    /// It takes 5 ms. A name that ends in `!` was answered with the version.
    fn request(actor: &str, received: i64) -> Request {
        Request {
            source: String::new(),
            address: String::new(),
            verb: Verb::Update,
            revision: actor.ends_with('!').then(|| "7".to_owned()),
            has_written: false,
            may_be_dry: actor.starts_with('?'),
            received: at(received),
            finished: at(received + 5),
            actor: actor.trim_matches(['?', '!']).to_owned(),
            impersonator: String::new(),
            program: "kubectl".to_owned(),
            agent: Agent::Person,
        }
    }

    /// The version was recorded at 510.
    fn answer(change: impl Fn(&mut Clue), requests: &[(&str, i64)]) -> String {
        let mut clue = Clue {
            address: String::new(),
            collection: None,
            verb: Verb::Update,
            revision: "7".to_owned(),
            written: None,
            program: None,
            is_late: false,
            is_blind: false,
            is_merged: false,
        };
        change(&mut clue);
        let near = Vec::from_iter(requests.iter().map(|(actor, received)| request(actor, *received)));
        let named = Vec::from_iter(near.iter().filter(|it| it.revision.is_some()).cloned());
        let answer = Question { clue, seen: at(510) }.answer(&named, &near);
        answer.map(|(request, evidence)| format!("{} {evidence:?}", request.actor)).unwrap_or_default()
    }

    #[test]
    fn a_request_that_changed_nothing_is_never_named() {
        assert_eq!(answer(|_| {}, &[("ann!", 500), ("bob!", 520)]), "ann Exact");
        assert_eq!(answer(|_| {}, &[("bob!", 520)]), "");
        assert_eq!(answer(|_| {}, &[("ann!", 500), ("bob!", 502)]), "");
        assert_eq!(answer(|_| {}, &[("ann", 490), ("bob!", 505)]), "");
        assert_eq!(answer(|it| (it.is_late, it.written) = (true, Some(at(-9000))), &[("bob!", 0)]), "");
    }

    #[test]
    fn a_possible_dry_run_casts_doubt_on_both() {
        assert_eq!(answer(|_| {}, &[("?bob!", -900), ("?ann!", 500)]), "");
        assert_eq!(answer(|_| {}, &[("?bob!", -9000), ("?ann!", 500)]), "ann NameAndTime");
        assert_eq!(answer(|_| {}, &[("?bob!", -9000)]), "");
    }

    #[test]
    fn by_name_and_time_there_must_be_one_actor() {
        assert_eq!(answer(|_| {}, &[("ann", 100), ("ann", 500), ("bob", 900)]), "ann NameAndTime");
        assert_eq!(answer(|_| {}, &[("bob", 100), ("ann", 500)]), "");
        assert_eq!(answer(|_| {}, &[("bob", -9000)]), "");
        assert_eq!(answer(|it| it.program = Some("helm".to_owned()), &[("bob", 500)]), "");
    }

    #[test]
    fn a_clock_that_is_behind_gives_no_wrong_name() {
        assert_eq!(answer(|_| {}, &[("bob", -400), ("ann", 600)]), "");
        let borne_out = |it: &mut Clue| (it.written, it.program) = (Some(at(0)), Some("kubectl".to_owned()));
        assert_eq!(answer(borne_out, &[("ann!", 600)]), "ann Exact");
    }

    #[test]
    fn after_a_long_outage_a_request_that_may_have_changed_nothing_is_not_named() {
        assert_eq!(answer(|it| it.is_late = true, &[("bob!", -9000)]), "bob NameAndTime");
        assert_eq!(answer(|it| (it.is_late, it.is_blind) = (true, true), &[("bob!", -9000)]), "");
    }

    #[test]
    fn several_changes_in_a_gap_are_not_the_last_writers() {
        let merged = |it: &mut Clue| (it.is_late, it.is_merged) = (true, true);
        assert_eq!(answer(merged, &[("bob", -9000), ("ann!", -5000)]), "");
        assert_eq!(answer(merged, &[("ann", -9000), ("ann!", -5000)]), "ann NameAndTime");
    }
}
