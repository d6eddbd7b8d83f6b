//! Deploys, reverts, scales, stops and purges. Nomad writes the same job for all of them, and only a registration sets
//! its token and its `SubmitTime`: after any other, those are still the last registration's.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{SCHEDULER, Sighting};
use crate::api::timeline::Tone;
use crate::event::names::{topics, types};
use crate::event::time;
use crate::history::observation::{
    Action, Case, Deed, Demand, Doer, Intent, Judge, News, Observation, Ref, Report, State, Subject, Tie, Ties,
    Verdict, id, memo,
};
use crate::json::Json;
use crate::nomad::family::NAME;
use crate::views::key_part;

const NOT_ASKED: [&str; 10] = [
    "CreateIndex",
    "JobModifyIndex",
    "ModifyIndex",
    "NomadTokenID",
    "Stable",
    "Status",
    "StatusDescription",
    "SubmitTime",
    "Version",
    "VersionTag",
];
/// As many as Nomad keeps, and so can revert to.
const REMEMBERED_VERSIONS: usize = 6;

static OBVIOUS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^TaskGroups\[[^\]]*\]\.(?:Tasks\[[^\]]*\]\.(?:Config\.|Resources\.)?)?").expect("a valid pattern")
});

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Job {
    #[serde(rename = "ParentID")]
    parent_id: String,
    #[serde(rename = "NomadTokenID")]
    token: String,
    node_pool: String,
    status: String,
    stop: bool,
    dispatched: bool,
    version: u64,
    submit_time: i64,
    create_index: u64,
    job_modify_index: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    create_index: u64,
    job_modify_index: u64,
    version: u64,
    /// The newest of all versions so far.
    submit_time: i64,
    token: String,
    stop: bool,
    /// Whether it ends by itself, and is then collected.
    is_batch: bool,
    /// The last versions, each with a digest of its fields.
    versions: Vec<(u64, Uuid)>,
}

struct Version {
    job: Job,
    /// The event's type and index.
    kind: String,
    index: u64,
    is_found: bool,
}

pub fn observe(sighting: &Sighting<'_>) -> Option<Observation> {
    let job: Job = sighting.read()?;
    let owners = Vec::from_iter((!job.parent_id.is_empty()).then(|| sighting.job(&job.parent_id)));
    let subject = Subject { owners, ..Subject::new(sighting.name.clone()) };
    let words = if job.stop { "stopped".to_owned() } else { format!("{}, version {}", job.status, job.version) };
    let tone = if job.status == "running" && !job.stop { Tone::Good } else { Tone::Plain };
    let state = State { words, tone, is_final: job.stop || job.status == "dead", host: None };
    let news = if sighting.is_deletion { News::Gone } else { News::State(state) };
    // The evaluation that would say so may have been missed.
    let placed = job
        .stop
        .then(|| Report { reporter: SCHEDULER.to_owned(), ..Report::own(subject.clone(), News::None, Vec::new()) });
    let fields = sighting.fields(|name| !NOT_ASKED.contains(&name));
    let mark = fields.as_ref().map(|_| job.job_modify_index.to_string()).unwrap_or_default();
    let event = sighting.at.event;
    let judge = Box::new(Version { job, kind: event.kind.clone(), index: event.index, is_found: sighting.is_found });
    let reports = placed.into_iter().chain([Report::own(subject.clone(), news, Vec::new())]).collect();
    Some(Observation {
        intent: Some(Intent { subject, fields, mark, is_first: false, judge }),
        reports,
        ..Observation::default()
    })
}

/// What an evaluation implies that is written when its job is stopped, purged or collected.
pub fn deregistration(job: Ref, sighting: &Sighting<'_>) -> Intent {
    let event = sighting.at.event;
    let judge =
        Box::new(Version { job: Job::default(), kind: event.kind.clone(), index: event.index, is_found: false });
    Intent { subject: Subject::new(job), fields: None, mark: String::new(), is_first: false, judge }
}

impl Judge for Version {
    fn judge(self: Box<Self>, case: &Case<'_>) -> Option<Verdict> {
        let before: Memo = case.earlier.filter(|it| it.exists).map(|it| it.memo()).unwrap_or_default();
        let Some(fields) = case.fields else {
            // A job that is only stopped has had an event of its own at this index.
            let is_stop = case.existed() && before.job_modify_index == self.index && !self.is_found;
            return (!is_stop).then(|| Verdict { deed: self.removal(case, &before), ..Verdict::default() });
        };
        let job = &self.job;
        let is_known = case.existed() && before.create_index == job.create_index;
        let before = if is_known { before } else { Memo::default() };
        let digest = id(&[&String::from_utf8_lossy(&fields.json().to_canonical())]);
        let deed = match is_known {
            true => (job.job_modify_index != before.job_modify_index).then(|| self.update(case, &before, digest)),
            false => self.first(case),
        };
        let is_undated = |deed: &Deed| self.is_found && deed.time.is_none();
        let deed =
            deed.map(
                |it| if is_undated(&it) { Deed { summary: format!("found later: {}", it.summary), ..it } } else { it },
            );
        let mut versions = before.versions;
        versions.insert(0, (job.version, digest));
        versions.truncate(REMEMBERED_VERSIONS);
        let kind = fields.json().get("Type").and_then(Json::as_str).unwrap_or_default();
        let is_template = ["Periodic", "ParameterizedJob"]
            .iter()
            .any(|it| fields.json().get(it).is_some_and(|it| it.text() != "null"));
        let memo = memo(&Memo {
            create_index: job.create_index,
            job_modify_index: job.job_modify_index,
            version: job.version,
            submit_time: job.submit_time.max(before.submit_time),
            token: key_part(&job.token),
            stop: job.stop,
            is_batch: kind.ends_with("batch") && (!is_template || !job.parent_id.is_empty()),
            versions,
        });
        Some(Verdict {
            deed,
            memo,
            ties: ties(job, fields.json()),
            demand: if job.stop { Demand::default() } else { demand(fields.json()) },
        })
    }
}

impl Version {
    /// Of a job that is not known. Returns `None` if it was only found.
    fn first(&self, case: &Case<'_>) -> Option<Deed> {
        let Job { parent_id, dispatched, version, submit_time, .. } = &self.job;
        let submitted = time::from_nanos(*submit_time);
        let is_new = *version == 0 || !parent_id.is_empty();
        let is_news = match self.is_found {
            true => submitted.is_some_and(|time| time > case.listing.source_started) && is_new,
            false => self.job.job_modify_index == self.index,
        };
        let deed = match () {
            () if !is_news => return None,
            () if self.job.stop => Deed::new(Action::Stop, "stopped"),
            // A child has the version and the token of its parent.
            () if *dispatched => Deed::new(Action::Dispatch, format!("dispatched from {parent_id}")),
            () if !parent_id.is_empty() && is_forced(*submit_time) => {
                Deed::new(Action::Dispatch, "launched, probably by hand")
            }
            () if !parent_id.is_empty() => Deed::new(Action::Create, "launched").echo_if(true),
            () if *version > 0 => {
                Deed::new(Action::Update, format!("version {version}, but the one before is not recorded"))
            }
            () => Deed { by: Doer::token(&self.job.token), ..Deed::new(Action::Create, "registered") },
        };
        Some(Deed { time: submitted.filter(|_| is_new && !self.job.stop), ..deed })
    }

    fn update(&self, case: &Case<'_>, before: &Memo, digest: Uuid) -> Deed {
        let Job { version, submit_time, stop, .. } = self.job;
        let is_submitted = submit_time > before.submit_time;
        let is_next = Some(version) == before.version.checked_add(1);
        let is_scale = case.edits_only(|path| path.ends_with("].Count"));
        let earlier = before.versions.iter().skip(1).find(|(_, known)| *known == digest).map(|(version, _)| version);
        let changes = match case.summary(|path| &path[OBVIOUS.find(path).map_or(0, |it| it.end())..]) {
            nothing if nothing.is_empty() => "no visible difference".to_owned(),
            changes => changes,
        };
        let target = earlier.map(|version| format!(" to version {version}")).unwrap_or_default();
        let deed = match () {
            () if stop && (!before.stop || self.kind == types::JOB_DEREGISTERED) => {
                return Deed::new(
                    Action::Stop,
                    if case.edits.len() > 1 { format!("stopped, and {changes}") } else { "stopped".to_owned() },
                );
            }
            () if !self.is_found && self.kind != types::JOB_REGISTERED => {
                return Deed::new(Action::Revert, format!("reverted automatically{target}: {changes}"));
            }
            () if !is_next && version != before.version => {
                return Deed::new(Action::Update, format!("versions {} to {version}: {changes}", before.version));
            }
            () if is_scale => Deed::new(Action::Scale, changes),
            () if before.stop && case.edits_only(|path| path == "Stop") => Deed::new(Action::Resume, "started again"),
            () if earlier.is_some() => Deed::new(Action::Revert, format!("version {version}, back{target}: {changes}")),
            () => Deed::new(Action::Update, format!("version {version}: {changes}")),
        };
        // Later releases of Nomad move the time for a scale too, and still leave the token.
        let is_registration = is_submitted && !(is_scale && self.job.token == before.token);
        let by = if is_registration { Doer::token(&self.job.token) } else { Doer::Unknown };
        Deed { by, time: time::from_nanos(submit_time).filter(|_| is_submitted), ..deed }
    }

    fn removal(&self, case: &Case<'_>, before: &Memo) -> Option<Deed> {
        let deed = match () {
            () if self.kind == types::JOB_BATCH_DEREGISTERED => {
                Deed::new(Action::Delete, "collected as garbage").echo_if(true)
            }
            // Nomad collects only the jobs that have ended.
            () if self.is_found => {
                Deed::new(Action::Delete, "found to be gone").echo_if(before.stop || before.is_batch)
            }
            () => Deed::new(Action::Delete, "purged"),
        };
        (case.existed() || case.earlier.is_none() && !self.is_found).then_some(deed)
    }
}

/// Nomad does not mark a launch by `job periodic force`. A schedule fires on the minute, or just after a round second.
fn is_forced(submit_time: i64) -> bool {
    let millis = submit_time / 1_000_000;
    millis % 60_000 >= 2000 && millis % 5000 >= 250
}

fn ties(job: &Job, fields: Json<'_>) -> Ties {
    let mut uses = vec![Tie::new(Ref::cluster(), "runs", 1.0)];
    let pool = Ref::new(NAME, topics::NODE_POOL, "", &job.node_pool);
    uses.extend((!job.node_pool.is_empty()).then(|| Tie::new(pool, "is the node pool of", 0.6)));
    let holders = list(fields, "TaskGroups").flat_map(|group| list(group, "Tasks").chain([group]));
    let services = holders.flat_map(|holder| list(holder, "Services"));
    let aliases = services.filter_map(|service| Some(service.get("Name")?.as_str()?.into_owned())).collect();
    Ties { uses, aliases, ..Ties::default() }
}

fn list<'a>(value: Json<'a>, name: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
    value.get(name).into_iter().flat_map(Json::elements)
}

/// In MHz and in MiB.
fn demand(fields: Json<'_>) -> Demand {
    let number = |value: Option<Json<'_>>| value.and_then(|it| it.text().parse::<f32>().ok()).unwrap_or(0.0);
    ["CPU", "MemoryMB"].map(|resource| {
        let of_task = |task: Json<'_>| number(task.get("Resources").and_then(|it| it.get(resource)));
        list(fields, "TaskGroups")
            .map(|group| number(group.get("Count")) * list(group, "Tasks").map(of_task).sum::<f32>())
            .sum()
    })
}
