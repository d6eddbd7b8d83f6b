//! The groups of one Alert, and when each fires and is resolved.
//!
//! Its clock moves only with the times that it is given. What falls due in between gets the time at which it fell due,
//! however late that is noticed. So the notices depend on the matches alone. With `count: 3` and `within: 5m`:
//!
//! ```text
//! matches   0:00  0:01  0:02  0:04              0:10
//! notices               Firing         Resolved at 0:09, five minutes after the last time that there were three
//! ```

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Time;
use super::rule::{Condition, Heading, Rule};
use crate::api::alert::{Details, Labels, Notice, State};
use crate::event::text::shorten;

/// The one label of the two groups that annals makes itself, with their values.
const OWN_LABEL: &str = "annals";
const OVERFLOW: &str = "overflow";
const FAILING: &str = "failing";
const LABEL_CHARACTERS: usize = 256;
const TEXT_CHARACTERS: usize = 1000;
/// Repeats that were missed for longer, as in an outage, are told as one.
const LATEST_REPEAT: TimeDelta = TimeDelta::minutes(1);

#[derive(Serialize, Deserialize)]
pub struct Tracker {
    heading: Heading,
    clock: Time,
    #[serde(with = "pairs")]
    groups: BTreeMap<Labels, Group>,
    /// When each group next needs a look. [`follow`](Self::follow) fills it.
    #[serde(skip)]
    due: BTreeSet<(Time, Labels)>,
    /// No repeat is told before this.
    #[serde(skip)]
    repeats_from: Time,
    /// What it has said since they were last taken.
    #[serde(skip)]
    pub notices: Vec<Notice>,
}

#[derive(Default, Serialize, Deserialize)]
struct Group {
    /// The times of its last matches in microseconds, oldest first.
    matches: VecDeque<i64>,
    /// Present while it fires.
    since: Option<Time>,
    /// When it stops firing. Without it, that takes a match or a finding.
    ends: Option<Time>,
    /// When it was last said to fire. During a silence it fires untold.
    told: Option<Time>,
    #[serde(skip)]
    due: Option<Time>,
}

/// Makes a group's labels of fields and their values.
pub fn labels<'a>(values: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> Labels {
    let label = |(name, value): (&str, &str)| (name.to_owned(), shorten(value, LABEL_CHARACTERS).into_owned());
    values.into_iter().map(|(name, value)| label((name, value.as_ref()))).collect()
}

pub fn details(text: &str, position: Option<u64>) -> Details {
    Details { text: shorten(text, TEXT_CHARACTERS).into_owned(), position, suspects: Vec::new() }
}

/// The group that stands for those which are not followed.
pub fn overflow() -> Labels {
    own_group(OVERFLOW)
}

fn own_group(value: &str) -> Labels {
    labels([(OWN_LABEL, value)])
}

fn own_value(group: &Labels) -> Option<&str> {
    group.get(OWN_LABEL).map(String::as_str).filter(|_| group.len() == 1)
}

impl Tracker {
    pub fn new(rule: &Rule, start: Time) -> Self {
        let (groups, due, repeats_from, notices) = Default::default();
        let mut tracker = Self { heading: rule.heading.clone(), clock: start, groups, due, repeats_from, notices };
        if matches!(rule.condition, Condition::Absent) && rule.group_by.is_empty() {
            tracker.count(rule, start, Labels::new());
        }
        tracker
    }

    /// Goes on under this version of its rule. It is needed after the tracker was read, too.
    pub fn follow(&mut self, rule: &Rule) {
        self.heading = rule.heading.clone();
        Vec::from_iter(self.groups.keys().cloned()).into_iter().for_each(|group| self.update(rule, group, |_| {}));
    }

    pub fn clock(&self) -> Time {
        self.clock
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due.first().map(|(time, _)| *time)
    }

    /// Lets time pass. The clock never goes back.
    pub fn advance(&mut self, rule: &Rule, time: Time) {
        self.repeats_from = time - LATEST_REPEAT;
        while let Some((due, group)) = self.due.first().filter(|(due, _)| *due <= time).cloned() {
            self.clock = self.clock.max(due);
            self.update(rule, group, |_| {});
        }
        self.clock = self.clock.max(time);
    }

    /// Takes one match. If that makes its group fire, it returns the place for the details.
    pub fn count(&mut self, rule: &Rule, time: Time, group: Labels) -> Option<&mut Option<Details>> {
        self.advance(rule, time);
        let (now, told) = (self.clock, self.notices.len());
        let group = self.with_room(rule, group);
        let is_absence = is_absence(rule, &group);
        self.update(rule, group, |it| {
            it.matches.push_back(now.timestamp_micros());
            let start = (now - rule.within).timestamp_micros();
            while it.matches.len() > rule.count || it.matches[0] <= start {
                it.matches.pop_front();
            }
            if is_absence {
                it.ends = Some(now);
            } else if it.matches.len() == rule.count {
                (it.since, it.ends) = (it.since.or(Some(now)), Some(now + rule.within));
            }
        });
        self.notices[told..].iter_mut().find(|it| it.state == State::Firing).map(|it| &mut it.details)
    }

    /// Says that the Alert cannot be evaluated, so that it is not quiet for that reason. That fires like a match, or
    /// until its groups are next [`set`](Self::set).
    pub fn fail(&mut self, rule: &Rule, time: Time, cause: &str) {
        self.advance(rule, time);
        let (now, told) = (self.clock, self.notices.len());
        let counts = matches!(rule.condition, Condition::Count | Condition::Absent | Condition::Changes);
        let ends = counts.then(|| now + rule.within);
        self.update(rule, own_group(FAILING), |it| (it.since, it.ends) = (it.since.or(Some(now)), ends));
        self.notices[told..].iter_mut().for_each(|notice| notice.details = Some(details(cause, None)));
    }

    /// Makes these groups fire, and resolves the others.
    pub fn set(&mut self, rule: &Rule, time: Time, found: impl IntoIterator<Item = Labels>) {
        self.advance(rule, time);
        let (now, found) = (self.clock, BTreeSet::from_iter(found));
        let overflow = (found.len() > rule.max_groups).then(overflow);
        let is_over = |group: &&Labels| !found.contains(*group) && Some(*group) != overflow.as_ref();
        for group in Vec::from_iter(self.groups.keys().filter(is_over).cloned()) {
            self.update(rule, group, |it| *it = Group { ends: Some(now), matches: VecDeque::new(), ..*it });
        }
        for group in found {
            let group = self.with_room(rule, group);
            self.update(rule, group, |it| it.since = it.since.or(Some(now)));
        }
    }

    /// Resolves all that fires, since the Alert is gone or has another condition.
    pub fn end(mut self, time: Time) -> Vec<Notice> {
        self.clock = self.clock.max(time);
        for (group, it) in std::mem::take(&mut self.groups) {
            self.notices.extend(it.told.and(it.since).map(|since| self.notice(&group, State::Resolved, since)));
        }
        self.notices
    }

    /// The group itself, or the one that stands for all that have no room.
    fn with_room(&self, rule: &Rule, group: Labels) -> Labels {
        let own = || [OVERFLOW, FAILING].into_iter().filter(|it| self.groups.contains_key(&own_group(it))).count();
        let has_room = self.groups.len() < rule.max_groups
            || self.groups.contains_key(&group)
            || own_value(&group).is_some()
            || self.groups.len() - own() < rule.max_groups;
        if has_room { group } else { overflow() }
    }

    /// Changes a group, does all that is then due for it, and notes when it is due next.
    fn update(&mut self, rule: &Rule, group: Labels, change: impl FnOnce(&mut Group)) {
        let mut it = self.groups.remove(&group).unwrap_or_default();
        let mut entry = (it.due.unwrap_or_default(), group);
        self.due.remove(&entry);
        change(&mut it);
        let (now, group) = (self.clock, &entry.1);

        if it.ends.take_if(|ends| *ends <= now).is_some()
            && let Some(since) = it.since.take()
            && it.told.take().is_some()
        {
            self.notices.push(self.notice(group, State::Resolved, since));
        }
        let last = it.matches.back().and_then(|micros| Time::from_timestamp_micros(*micros));
        let quiet = last.map(|last| last + rule.within).filter(|quiet| *quiet > now);
        if is_absence(rule, group) && quiet.is_none() {
            it.since = it.since.or(Some(now));
        }
        let Some(since) = it.since else {
            return if quiet.is_some() {
                self.keep(entry.1, it, quiet)
            };
        };
        let next_telling = |told: Option<Time>| {
            let next = told.map_or(Some(now), |told| Some(self.repeats_from.max(told + rule.repeat?)));
            next.map(|next| next.max(rule.silenced_until.unwrap_or(next)))
        };
        if next_telling(it.told).is_some_and(|next| next <= now) {
            self.notices.push(Notice { repeat: it.told.is_some(), ..self.notice(group, State::Firing, since) });
            it.told = Some(now);
        }
        let due = it.ends.into_iter().chain(next_telling(it.told)).min();
        self.keep(std::mem::take(&mut entry.1), it, due);
    }

    fn keep(&mut self, group: Labels, it: Group, due: Option<Time>) {
        self.due.extend(due.map(|due| (due, group.clone())));
        self.groups.insert(group, Group { due, ..it });
    }

    fn notice(&self, group: &Labels, state: State, since: Time) -> Notice {
        let Heading { namespace, name, labels, summary } = self.heading.clone();
        let values = group.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}={value}"));
        let values = Vec::from_iter(values).join(", ");
        let summary = match own_value(group) {
            Some(OVERFLOW) => {
                format!("some groups are past the limit of maxGroups, and not followed one by one: {summary}")
            }
            Some(FAILING) => "the Alert cannot be evaluated".to_owned(),
            _ if values.is_empty() => summary,
            _ => format!("{summary} ({values})"),
        };
        let (group, time) = (group.clone(), self.clock);
        Notice { namespace, name, state, group, labels, summary, since, time, repeat: false, details: None }
    }
}

/// Whether the group fires for the lack of matches. Annals's own groups always fire for a match.
fn is_absence(rule: &Rule, group: &Labels) -> bool {
    matches!(rule.condition, Condition::Absent) && own_value(group).is_none()
}

/// JSON has only texts as keys.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, Group, Labels};

    pub fn serialize<S: Serializer>(groups: &BTreeMap<Labels, Group>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(groups)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Labels, Group>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Resource;

    fn at(second: i64) -> Time {
        Time::from_timestamp(second, 0).unwrap()
    }

    fn rule(spec: Value) -> Rule {
        let manifest = json!({"apiVersion": "annals/v1", "kind": "Alert", "metadata": {"name": "a"}, "spec": spec});
        Rule::of(&Resource::new(&manifest).unwrap()).unwrap()
    }

    /// Each match is a second and a group. After each, the tracker is stored and read, as by a new leader.
    fn check(spec: Value, matches: &[(i64, &str)], expected: &str) {
        let rule = rule(spec);
        let (mut tracker, mut notices) = (Tracker::new(&rule, at(0)), Vec::new());
        for (second, group) in matches {
            tracker.count(&rule, at(*second), labels(rule.group_by.iter().map(|(name, _)| (&**name, group))));
            notices.append(&mut tracker.notices);
            tracker = serde_json::from_str(&serde_json::to_string(&tracker).unwrap()).unwrap();
            tracker.follow(&rule);
        }
        (0..=100).for_each(|second| tracker.advance(&rule, at(second)));
        let told = notices.iter().chain(&tracker.notices).map(|it| {
            let sign = if it.repeat {
                "="
            } else if it.state == State::Firing {
                "+"
            } else {
                "-"
            };
            format!("{}{sign}{}", it.time.timestamp(), String::from_iter(it.group.values().cloned()))
        });
        assert_eq!(Vec::from_iter(told).join(" "), expected);
    }

    #[test]
    fn a_count_fires_once_and_is_resolved_once() {
        let spec = json!({"query": "topic=T", "count": 3, "within": "10s"});
        check(spec.clone(), &[(1, ""), (2, ""), (11, ""), (30, "")], "");
        check(spec.clone(), &[(1, ""), (2, ""), (3, ""), (4, ""), (13, "")], "3+ 14-");
        check(spec, &[(1, ""), (1, ""), (1, ""), (11, ""), (11, ""), (11, "")], "1+ 11- 11+ 21-");
    }

    #[test]
    fn an_absence_fires_from_the_start_or_from_a_group_s_first_match() {
        check(json!({"query": "topic=T", "absent": "10s"}), &[(15, ""), (20, "")], "10+ 15- 30+");
        check(json!({"query": "topic=T", "absent": "50s", "groupBy": ["Key"]}), &[(1, "a"), (60, "b")], "51+a");
    }

    #[test]
    fn groups_past_the_limit_fire_as_one() {
        let spec = json!({"query": "topic=T", "within": "10s", "groupBy": ["Key"], "maxGroups": 1});
        let expected = "1+a 2+overflow 11-a 12+d 13-overflow 22-d";
        check(spec, &[(1, "a"), (2, "b"), (3, "c"), (12, "d")], expected);
    }

    #[test]
    fn the_repeats_of_an_outage_are_told_as_one() {
        let rule = rule(json!({"query": "topic=T", "within": "1d", "repeat": "5m"}));
        let mut tracker = Tracker::new(&rule, at(0));
        tracker.count(&rule, at(0), Labels::new());
        tracker.advance(&rule, at(30_000));
        assert_eq!(Vec::from_iter(tracker.notices.iter().map(|it| it.time)), [at(0), at(29_940)]);
    }

    #[test]
    fn a_query_fails_until_it_succeeds() {
        let rule = rule(json!({"sql": "SELECT 1", "interval": "1h"}));
        let mut tracker = Tracker::new(&rule, at(0));
        [0, 3600].into_iter().for_each(|second| tracker.fail(&rule, at(second), "no"));
        tracker.set(&rule, at(7200), []);
        let told = Vec::from_iter(tracker.notices.iter().map(|it| (it.state, it.time)));
        assert_eq!(told, [(State::Firing, at(0)), (State::Resolved, at(7200))]);
    }

    #[test]
    fn a_silence_holds_back_what_fires_and_its_repeats() {
        let silence = json!({"until": "1970-01-01T00:00:30Z"});
        let spec = json!({"query": "topic=T", "within": "20s", "repeat": "6s", "silence": silence});
        check(spec, &[(1, ""), (25, "")], "30+ 36= 42= 45-");
    }
}
