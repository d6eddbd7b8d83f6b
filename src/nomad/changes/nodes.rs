//! Drains, changes of eligibility and of metadata, and lost nodes.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::Sighting;
use crate::api::incident::ProblemKind;
use crate::api::timeline::Tone;
use crate::event::names::types;
use crate::event::time;
use crate::history::observation::{
    Action, Case, Deed, Doer, Intent, Judge, News, Observation, Report, State, Subject, Trouble, Verdict, memo,
};
use crate::nomad::words::objects;

const ASKED: [&str; 6] = ["Datacenter", "DrainStrategy", "Meta", "NodeClass", "NodePool", "SchedulingEligibility"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Node {
    name: String,
    status: String,
    scheduling_eligibility: String,
    drain_strategy: Option<IgnoredAny>,
    last_drain: Option<Drain>,
    create_index: u64,
    events: Option<Vec<objects::NodeEvent>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Drain {
    status: String,
    #[serde(rename = "AccessorID")]
    accessor: String,
    started_at: String,
    updated_at: String,
    meta: Option<DrainMeta>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DrainMeta {
    message: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    is_draining: bool,
    drain_started_at: Option<chrono::DateTime<chrono::Utc>>,
}

struct Version {
    node: Node,
    /// Whether the event is that of a drain or of a change of eligibility.
    is_command: bool,
    is_new: bool,
}

pub fn observe(sighting: &Sighting<'_>) -> Option<Observation> {
    let node: Node = sighting.read()?;
    let subject = Subject { label: node.name.clone(), ..Subject::new(sighting.name.clone()) };
    let objects::State { text, tone, .. } = sighting.read::<objects::Node>()?.state();
    let last_event = node.events.iter().flatten().next_back().map(|it| format!(": {}", it.message)).unwrap_or_default();
    let lost =
        (tone == Tone::Bad).then(|| Trouble::lasting(ProblemKind::NodeLost, format!("{}{last_event}", node.status)));
    let tone = if tone == Tone::Plain && node.status == "ready" { Tone::Good } else { tone };
    let state = State { words: text, tone, is_final: false, host: None };
    let news = if sighting.is_deletion { News::Gone } else { News::State(state) };
    let reports = vec![Report::own(subject.clone(), news, Vec::from_iter(lost))];

    let event = sighting.at.event;
    let mark = node.last_drain.as_ref().map(|it| it.started_at.clone()).unwrap_or_default();
    let is_command = matches!(&*event.kind, types::NODE_DRAIN | types::NODE_ELIGIBILITY);
    let judge = Box::new(Version { is_command, is_new: node.create_index == event.index && !sighting.is_found, node });
    let intent =
        Intent { subject, fields: sighting.fields(|name| ASKED.contains(&name)), mark, is_first: false, judge };
    Some(Observation { intent: Some(intent), reports, ..Observation::default() })
}

impl Judge for Version {
    fn judge(self: Box<Self>, case: &Case<'_>) -> Option<Verdict> {
        let before: Memo = case.earlier.map(|it| it.memo()).unwrap_or_default();
        let Node { drain_strategy, last_drain, scheduling_eligibility, .. } = &self.node;
        let is_draining = drain_strategy.is_some();
        let drain_started_at = last_drain.as_ref().and_then(|it| time::parse_go(&it.started_at));
        let touches = |field| case.edits.iter().any(|edit| edit.path.starts_with(field)) || !case.existed();
        let is_other_drain = case.existed() && drain_started_at > before.drain_started_at;
        let deed = match last_drain {
            _ if case.fields.is_none() => {
                case.existed().then(|| Deed::new(Action::Delete, "found to be gone").echo_if(true))
            }
            _ if !case.existed() && !self.is_command => {
                self.is_new.then(|| Deed::new(Action::Create, "joined").echo_if(true))
            }
            // The drain of an empty node can be over before anything shows it.
            Some(drain) if is_draining && touches("DrainStrategy") || is_other_drain && drain.status != "canceled" => {
                let message = drain.meta.as_ref().map(|it| it.message.as_str()).filter(|it| !it.is_empty());
                // Whoever changes a drain replaces its token.
                let is_original = drain.updated_at == drain.started_at;
                let is_change =
                    is_draining && self.is_command && (before.is_draining && !is_other_drain || !is_original);
                let verb = if is_change { "drain changed" } else { "drained" };
                let deed =
                    Deed::new(Action::Drain, message.map_or(verb.to_owned(), |message| format!("{verb}: {message}")));
                let by = if is_change || is_original { Doer::token(&drain.accessor) } else { Doer::Unknown };
                Some(Deed { by, time: drain_started_at.filter(|_| !is_change), ..deed })
            }
            Some(drain) if before.is_draining && !is_draining => Some(match &*drain.status {
                "canceled" => {
                    Deed { by: Doer::token(&drain.accessor), ..Deed::new(Action::Uncordon, "drain cancelled") }
                }
                _ => Deed::new(Action::Update, "drain complete").echo_if(true),
            }),
            _ if touches("SchedulingEligibility") => Some(match &**scheduling_eligibility {
                "eligible" => Deed::new(Action::Uncordon, "marked eligible"),
                _ => Deed::new(Action::Cordon, "marked ineligible"),
            }),
            _ => (!case.edits.is_empty()).then(|| Deed::new(Action::Update, case.summary(|path| path))),
        };
        Some(Verdict { deed, memo: memo(&Memo { is_draining, drain_started_at }), ..Verdict::default() })
    }
}
