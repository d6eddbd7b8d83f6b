//! What the Alerts that poll find: changes, problems, clusters that are not recorded, and rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::counting::text_of;
use super::rule::{Condition, MAX_GROUP_FIELDS, Rule, kind_name};
use super::tracker::{self, Tracker};
use super::{Alerts, Time};
use crate::acl::Caller;
use crate::api::alert::{Details, Labels, Notice, State};
use crate::api::changes::{Change, Changes};
use crate::api::incident::{Problem, ProblemKind};
use crate::api::state::{Name, Selector};
use crate::api::table::{Question, Table};
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::history::incident::list::{self, MAX_CHANGES, Paging};
use crate::history::incident::problems::{self, Merged};
use crate::history::incident::{Asked, why};
use crate::log::read::scan::Order;

const MAX_SUSPECTS: usize = 3;
/// For how many of the problems that fire at once the suspects are looked up.
const MAX_EXPLAINED: usize = 20;

/// The groups for which a condition holds.
#[derive(Default)]
pub struct Findings(BTreeMap<Labels, Finding>);

struct Finding {
    text: String,
    /// The object that has a problem.
    troubled: Option<Name>,
}

impl Findings {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn groups(&self) -> impl Iterator<Item = Labels> {
        self.0.keys().cloned()
    }

    pub fn add_problem(&mut self, problem: &Problem) {
        let Problem { name, label, kind, title, count, example, cause, .. } = problem;
        let mut group = group_of(name, label);
        group.insert("Problem".to_owned(), kind_name(*kind));
        let text = format!("{title}, {count} times; {example}: {cause}");
        self.0.insert(group, Finding { text, troubled: Some(name.clone()) });
    }

    fn add(&mut self, group: Labels, text: String) {
        self.0.insert(group, Finding { text, troubled: None });
    }
}

fn group_of(Name { source, topic, namespace, .. }: &Name, label: &str) -> Labels {
    tracker::labels([("Source", &**source), ("Namespace", namespace), ("Kind", topic), ("Name", label)])
}

fn in_words(Change { name, label, by, summary, .. }: &Change) -> String {
    let actor = Some(by.to_string()).filter(|actor| !actor.is_empty());
    format!("{} {label}: {summary}{}", name.topic, actor.map(|actor| format!(", by {actor}")).unwrap_or_default())
}

pub fn count_change(rule: &Rule, tracker: &mut Tracker, change: &Change, time: Time) {
    if let Some(slot) = tracker.count(rule, time, group_of(&change.name, &change.label)) {
        *slot = Some(tracker::details(&in_words(change), Some(change.position)));
    }
}

/// The paging of a reader who takes every change after a position.
pub fn changes_after(after: u64, is_settled: bool) -> Paging {
    Paging { all: false, actor: None, after, is_settled, order: Order::Ascending, limit: MAX_CHANGES, next: None }
}

impl Alerts {
    fn asked<'a>(&'a self, filter: &'a Filter) -> Asked<'a> {
        Asked { views: &self.views, families: &self.families, filter }
    }

    pub(super) async fn changes(&self, filter: &Filter, paging: &Paging) -> Result<Changes> {
        list::find(self.asked(filter), paging).await
    }

    /// Those that have happened often enough, and have lasted into the filter's time. It also returns whether older
    /// ones may be missing.
    pub(super) async fn problems(
        &self,
        rule: &Rule,
        kinds: &[ProblemKind],
        filter: &Filter,
    ) -> Result<(Vec<Merged>, bool)> {
        let filter = Filter { hidden_sources: self.log().retired_sources().await?, ..filter.clone() };
        let (mut found, is_cut) = problems::find(self.asked(&filter)).await?;
        found.retain(|Merged { problem, .. }| {
            problem.count >= rule.count as u64 && (kinds.is_empty() || kinds.contains(&problem.kind))
        });
        Ok((found, is_cut))
    }

    /// Evaluates a condition that either holds for a group now, or does not.
    pub(super) async fn find(&self, rule: &Rule, now: Time) -> Result<Findings> {
        let mut findings = Findings::default();
        match &rule.condition {
            Condition::Problems { kinds } => {
                let recorded = super::counting::Recorded::load(self.log()).await?;
                let filter = Filter { since: Some(now - rule.within), ..rule.filter.clone() };
                let (problems, is_cut) = self.problems(rule, kinds, &filter).await?;
                if is_cut {
                    findings.add(tracker::overflow(), "there are more problems than are read".to_owned());
                }
                for Merged { problem, resumed, .. } in problems {
                    if !recorded.is_old(rule, &problem.name.source, resumed, now) {
                        findings.add_problem(&problem);
                    }
                }
            }
            Condition::Sources => {
                for source in self.log().sources().await? {
                    let is_meant = !source.retired && rule.filter.source.as_ref().is_none_or(|it| *it == source.name);
                    let is_behind =
                        source.lag_seconds.is_some_and(|lag| lag.cast_signed() >= rule.within.num_seconds());
                    if let Some(state) = source.state.filter(|_| is_meant && is_behind) {
                        let error = source.last_error.map(|error| format!(": {error}")).unwrap_or_default();
                        findings.add(tracker::labels([("Source", &source.name)]), format!("{}{error}", state.as_str()));
                    }
                }
            }
            Condition::Sql { query, .. } => {
                let question =
                    Question { query: query.clone(), limit: Some(rule.max_groups * 10), ..Question::default() };
                findings = of_rows(&self.console()?.ask(&question).await?.0)?;
            }
            Condition::Count | Condition::Absent | Condition::Changes => {}
        }
        Ok(findings)
    }

    /// Gives the notices that fire their details.
    pub(super) async fn explain(&self, notices: &mut [Notice], findings: &Findings) {
        let firing = notices.iter_mut().filter(|notice| notice.state == State::Firing);
        for (number, notice) in firing.enumerate() {
            let Some(Finding { text, troubled }) = findings.0.get(&notice.group) else { continue };
            let suspects = match troubled {
                // Somebody must be told, even if this fails.
                Some(name) if number < MAX_EXPLAINED => self.suspects(name, notice.time).await.unwrap_or_default(),
                _ => Vec::new(),
            };
            notice.details = Some(Details { suspects, ..tracker::details(text, None) });
        }
    }

    async fn suspects(&self, name: &Name, at: Time) -> Result<Vec<String>> {
        let Name { source, topic, namespace, key, family, group } = name.clone();
        let [source, topic, key, family] = [source, topic, key, family].map(Some);
        let [namespace, group] = [namespace, group].map(|name| Some(name).filter(|name| !name.is_empty()));
        let selector = Selector { topic, key, source, namespace, family, group };
        let rights = Arc::new(Caller::unrestricted(self.families.clone()).reader());
        let why = why::read(&self.views, &self.families, rights, &selector, Some(at)).await?;
        Ok(why.suspects.iter().take(MAX_SUSPECTS).map(in_words).collect())
    }
}

/// The columns of text name a row's group. The others, such as a count, may change while it fires.
fn of_rows(Table { columns, rows, truncated, .. }: &Table) -> Result<Findings> {
    let is_label = Vec::from_iter(columns.iter().map(|it| ["text", "varchar", "name", "uuid"].contains(&&*it.kind)));
    if is_label.iter().filter(|is_label| **is_label).count() > MAX_GROUP_FIELDS {
        return Err(Error::invalid(format!("the query has over {MAX_GROUP_FIELDS} columns of text")));
    }
    let mut findings = Findings::default();
    if *truncated {
        findings.add(tracker::overflow(), format!("only the first {} rows of the query are read", rows.len()));
    }
    for row in rows {
        let cells = columns.iter().zip(row.json().elements()).map(|(column, value)| (&*column.name, text_of(value)));
        let (labels, values): (Vec<_>, Vec<_>) = cells.zip(&is_label).partition(|(_, is_label)| **is_label);
        let text = Vec::from_iter(values.iter().map(|((name, value), _)| format!("{name} = {value}"))).join(", ");
        findings.add(tracker::labels(labels.into_iter().map(|(cell, _)| cell)), text);
    }
    Ok(findings)
}
