//! Puts the changes around a problem in order, by four things that are multiplied:
//!
//! 1. How closely the changed object is related.
//! 2. How much the change weighs: an edit more than a creation, and a label least.
//! 3. Whether the problem's own words point to it.
//! 4. How shortly before the problem it came.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use uuid::Uuid;

use super::Time;
use super::related::{Relative, Role};
use crate::api::changes::{Change, Edit};
use crate::api::incident::ProblemKind;
use crate::event::names::topics::NODE;
use crate::history::observation::Demand;

const MAX_SUSPECTS: usize = 10;
/// Changes that merely share the namespace fill the list up to this length.
const MIN_SUSPECTS: usize = 3;
const BYSTANDER: f32 = 0.02;
/// A change that is this much older than the problem counts half.
const HALF: TimeDelta = TimeDelta::minutes(30);
/// Each kind has a watch of its own, so an effect can be recorded a moment before its cause.
const SLACK: TimeDelta = TimeDelta::milliseconds(100);
/// Under load, one watch can be this far behind another. Over this time, a later change fades to [`TOO_LATE`].
const LAG: TimeDelta = TimeDelta::seconds(3);
/// What a change counts that surely came after the trouble.
const TOO_LATE: f32 = 0.1;
/// How the schedulers say that the nodes are full.
const SHORTAGES: [&str; 3] = ["exhausted", "Insufficient", "Too many"];

/// What is known of the trouble.
pub struct Situation {
    pub namespace: String,
    /// The moments at which it may have begun, each with how likely that is.
    pub onsets: Vec<(Time, f32)>,
    /// Whether the object had worked before. If not, it may have been wrong from the start.
    pub was_well: bool,
    pub kinds: Vec<ProblemKind>,
    /// The problems' causes.
    pub messages: String,
    /// What is asked of the object in question, as JSON.
    pub fields: String,
    pub demand: Demand,
    pub relatives: HashMap<Uuid, Relative>,
}

pub struct Candidate {
    pub object: Uuid,
    /// By which others may refer to the object.
    pub names: Vec<String>,
    /// By how much it has raised its object's demand.
    pub growth: Demand,
    pub change: Change,
}

struct Scored {
    object: Uuid,
    score: f32,
    is_bystander: bool,
    suspect: Change,
}

impl Situation {
    /// The suspects among the candidates, the likeliest first.
    pub fn rank(&self, mut candidates: Vec<Candidate>) -> Vec<Change> {
        candidates.sort_by_key(|it| std::cmp::Reverse((it.change.time, it.change.position)));
        let (told, configured) = (words(&self.messages), words(&self.fields));
        let mut newer = vec![0; self.onsets.len()];
        let mut scored = Vec::new();
        for candidate in candidates {
            let Some((relation, closeness)) = self.relation(&candidate, &told, &configured) else { continue };
            let is_bystander = closeness <= BYSTANDER;
            let mut timing = 0.0_f32;
            for ((onset, likelihood), newer) in self.onsets.iter().zip(&mut newer) {
                let age = *onset - candidate.change.time;
                let is_before = age >= -SLACK;
                let by_age = 1.0 / (1.0 + age.abs().as_seconds_f32() / HALF.as_seconds_f32());
                // Where all has happened within a minute, only the order tells.
                let by_order = match is_before {
                    true => 0.93_f32.powi(*newer),
                    false => (1.0 + age.as_seconds_f32() / LAG.as_seconds_f32()).max(TOO_LATE),
                };
                timing = timing.max(likelihood * by_age * by_order);
                *newer = (*newer + i32::from(is_before && !is_bystander)).min(10);
            }
            let score = closeness * self.weight(&candidate) * self.bearing(&candidate, &told) * timing;
            let suspect = Change { relation, ..candidate.change };
            scored.push(Scored { object: candidate.object, score, is_bystander, suspect });
        }
        in_order(scored)
    }

    /// Why the change may matter, and how closely its object is related. Returns `None` if it is not.
    fn relation(
        &self,
        candidate: &Candidate,
        told: &HashSet<&str>,
        configured: &HashSet<&str>,
    ) -> Option<(String, f32)> {
        let Candidate { object, names, growth, change } = candidate;
        let is_near = change.name.namespace == self.namespace;
        let is_in = |words: &HashSet<&str>| {
            let is_named = |name: &String| {
                // A Service of another namespace is named with that.
                let qualified = format!("{name}.{}", change.name.namespace);
                words.contains(&*qualified) || (is_near || change.name.namespace.is_empty()) && words.contains(&**name)
            };
            names.iter().filter(|name| name.len() > 1).any(is_named)
        };
        let lacks_room = self.kinds.contains(&ProblemKind::Unplaced)
            && !self.messages.to_lowercase().contains("persistentvolumeclaim");
        let relative = self.relatives.get(object).map(|it| match it.predicate.as_str() {
            "" => ("it is the object itself".to_owned(), it.weight),
            predicate => (format!("it {predicate}"), it.weight),
        });
        let is_full = lacks_room && SHORTAGES.iter().any(|word| self.messages.contains(word));
        // What has grown by as much as the object needs can have taken all of its room.
        let share =
            growth.iter().zip(self.demand).map(|(growth, own)| growth / own.max(1.0)).fold(0.0, f32::max).min(1.0);
        let guesses = [
            (is_in(told), "the problem's message names it", 0.7),
            (lacks_room && change.name.topic == NODE, "it is a node, and no node would do", 0.75),
            (is_in(configured), "the object's configuration names it", 0.6),
            (is_full && share > 0.0, "it asks for more of the nodes, which are full", 0.1 + 0.5 * share),
            (is_near && !self.namespace.is_empty(), "it is only in the same namespace", BYSTANDER),
        ];
        // A guess is too weak for a change that came after all the trouble's beginnings.
        let is_in_time =
            self.onsets.iter().any(|(onset, likelihood)| *likelihood > 0.5 && change.time <= *onset + SLACK);
        let guess = guesses.into_iter().find(|(holds, ..)| *holds && is_in_time && !change.folded);
        match (relative, guess) {
            (Some((relation, weight)), guess) => Some((relation, guess.map_or(weight, |it| weight.max(it.2)))),
            (None, guess) => guess.map(|(_, relation, weight)| (relation.to_owned(), weight)),
        }
    }

    fn weight(&self, Candidate { object, growth, change, .. }: &Candidate) -> f32 {
        let relative = self.relatives.get(object);
        let is_cosmetic = |edit: &Edit| edit.path.starts_with("metadata.annotations");
        let by_action = match (change.action.as_str(), relative) {
            // That something exists rarely does harm, unless it restricts others or takes their room.
            ("create", Some(it)) if it.restricts => 1.0,
            ("create", Some(it)) if it.role == Role::Own && !self.was_well => 1.0,
            ("create", Some(it)) if it.role == Role::Own => 0.45,
            ("create", None) if self.kinds.contains(&ProblemKind::Unplaced) && *growth != Demand::default() => 1.0,
            ("create", _) => 0.25,
            ("update", _) if !change.changes.is_empty() && change.changes.iter().all(is_cosmetic) => 0.4,
            ("update", _) if change.name.topic == NODE && !change.changes.iter().any(|it| self.may_feel(it)) => 0.2,
            ("uncordon" | "pause" | "resume", _) => 0.3,
            // Nobody's revert is the cluster's own answer to trouble.
            ("revert", _) if change.by.actor.is_empty() => 0.5,
            _ => 1.0,
        };
        by_action * if change.folded { 0.4 } else { 1.0 }
    }

    /// Whether an edit of a node can matter to the object. A label does only if the object names it.
    fn may_feel(&self, Edit { path, after, .. }: &Edit) -> bool {
        match ["metadata.labels.", "Meta."].iter().find_map(|start| path.strip_prefix(start)) {
            Some(label) => self.fields.contains(label),
            None => after.as_str() != "null",
        }
    }

    /// More than 1 if the change has touched what such problems come from, or has set a value that a message quotes.
    fn bearing(&self, Candidate { object, change, .. }: &Candidate, told: &HashSet<&str>) -> f32 {
        let touches = |field: &&str| change.changes.iter().any(|edit| edit.path.to_lowercase().contains(field));
        // The fields of another workload say nothing of this one's trouble.
        let is_close = self.relatives.contains_key(object) || change.name.topic == NODE;
        let is_refusing = self.kinds.contains(&ProblemKind::CannotCreate)
            && self.relatives.get(object).is_some_and(|it| it.restricts);
        let is_typical =
            is_refusing || is_close && self.kinds.iter().flat_map(|kind| typical_fields(*kind)).any(touches);
        let values = change.changes.iter().filter_map(|edit| edit.after.json().as_str());
        let is_quoted = values.filter(|value| value.len() > 3).any(|value| self.messages.contains(&*value));
        let is_named = change.action != "create" && told.contains(&*change.name.key);
        let is_denied = ["forbidden", "denied"].iter().any(|word| self.messages.to_lowercase().contains(word));
        let has_rights = is_denied && ["Role", "ACL", "Account"].iter().any(|word| change.name.topic.contains(word));
        1.0 + [is_typical, is_quoted, is_named, has_rights].into_iter().filter(|holds| *holds).count() as f32 / 2.0
    }
}

/// Parts of the paths, in lower case, of the fields that such problems usually come from.
fn typical_fields(kind: ProblemKind) -> &'static [&'static str] {
    match kind {
        ProblemKind::OomKill => &["memory"],
        ProblemKind::Crash | ProblemKind::JobFailed => &["image", "command", "args", "env", "data", "template"],
        ProblemKind::CannotStart => &["image", "command", "volume", "secret", "configmap", "artifact", "driver"],
        ProblemKind::CannotCreate => &["hard", "limits", "serviceaccount", "security", "priority"],
        ProblemKind::Unplaced => &[
            "resources",
            "selector",
            "affinity",
            "constraint",
            "taint",
            "tolerat",
            "datacenter",
            "labels",
            "meta.",
            "class",
            "unschedulable",
            "eligibility",
            "preemption",
        ],
        ProblemKind::NoEndpoints => &["selector", "labels", "replicas", "probe"],
        ProblemKind::Unhealthy => &["probe", "check", "port"],
        ProblemKind::NodeLost | ProblemKind::DeploymentFailed | ProblemKind::Failed => &[],
    }
}

/// The names that may be in a text. Of `db.store.svc`, they are `db`, `db.store` and the whole.
fn words(text: &str) -> HashSet<&str> {
    let whole =
        text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_' | '.')).filter(|it| it.len() <= 253);
    whole
        .flat_map(|word| word.match_indices('.').take(2).map(|(at, _)| &word[..at]).chain([word.trim_end_matches('.')]))
        .collect()
}

/// Each further change of one object counts less, so that a busy object does not crowd out the others.
fn in_order(mut scored: Vec<Scored>) -> Vec<Change> {
    scored.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut listed = HashMap::<Uuid, i32>::new();
    for it in &mut scored {
        let earlier = listed.entry(it.object).or_default();
        it.score *= 0.6_f32.powi(*earlier);
        *earlier += 1;
    }
    scored.sort_by(|a, b| b.score.total_cmp(&a.score));
    let kept = scored.into_iter().enumerate().filter(|(place, it)| !it.is_bystander || *place < MIN_SUSPECTS);
    kept.take(MAX_SUSPECTS).map(|(_, it)| it.suspect).collect()
}
