//! Changes of ACLs, of the operator's configuration, and of the other objects that have no status.

use super::{Sighting, only};
use crate::event::Event;
use crate::event::names::topics::*;
use crate::event::names::types;
use crate::event::notices::{self, ConfigChange, TokenNames};
use crate::history::edits;
use crate::history::family::Family;
use crate::history::observation::{Action, Case, Deed, Doer, Intent, Observation, Ref, Subject, Tie, Ties, Verdict};
use crate::history::words::verb;
use crate::json::Json;
use crate::json::payload::Payload;
use crate::nomad::family::{NAME, Nomad};
use crate::work::Abandoned;

pub const TOPICS: [&str; 14] = [
    ACL_AUTH_METHOD,
    ACL_BINDING_RULE,
    ACL_POLICY,
    ACL_ROLE,
    ACL_TOKEN,
    CSI_VOLUME,
    HOST_VOLUME,
    NODE_POOL,
    OPERATOR,
    VARIABLE,
    notices::CONSUMER,
    notices::PROJECTION,
    notices::RETIREMENT,
    notices::SNAPSHOT,
];

const NOT_ASKED: [&str; 7] =
    ["CreateIndex", "CreateTime", "Hash", "ModifyIndex", "ModifyTime", "RulesJSON", "SecretID"];

pub fn observe(sighting: &Sighting<'_>) -> Option<Observation> {
    let Sighting { at, name, is_deletion, is_found, .. } = sighting;
    let (event, topic) = (at.event, name.topic.as_str());
    // The token behind an appended batch is that of whoever has imported it.
    let by = if at.batch.system { at.batch.actor.clone() } else { String::new() };
    let is_annals_own =
        [notices::CONSUMER, notices::PROJECTION, notices::RETIREMENT, notices::SNAPSHOT].contains(&topic);
    if is_annals_own {
        let action = if topic == notices::SNAPSHOT { Action::Restore } else { Action::Update };
        let deed = Deed {
            by: Doer::token(&by),
            ..Deed::new(if *is_deletion { Action::Delete } else { action }, verb(&Nomad, event))
        };
        return at.batch.system.then(|| command(name, at.batch.position, deed));
    }
    let config = ConfigChange::of(event);
    let object = if config.is_some() { Some(Nomad.object(event)) } else { sighting.object };
    let object = object.filter(|it| config.is_some() || topic == OPERATOR || Nomad.counts_changes(*it))?;
    let is_claim = topic.ends_with("Volume")
        && event.kind != types::CSI_VOLUME_REGISTERED
        && event.kind != types::HOST_VOLUME_REGISTERED;
    if is_claim && !is_deletion {
        return None;
    }

    let text = |field| object.get(field).and_then(Json::as_str).unwrap_or_default().into_owned();
    let index = |field| object.get(field).map(|it| it.text().to_owned());
    let asked = |object: Json<'_>| only(object, |name| !NOT_ASKED.contains(&name));
    let (label, is_new) = (text("Name"), index("CreateIndex") == index("ModifyIndex") && config.is_none());
    // Logins make tokens, and time ends them. A node that joins makes its pool, and servers join and leave by themselves.
    let is_echo =
        topic == ACL_TOKEN && !text("ExpirationTime").is_empty() && (*is_deletion && by.is_empty() || is_login(&label))
            || event.kind == types::NODE_REGISTRATION
            || event.kind == notices::RAFT_UPDATED && by.is_empty();
    let told =
        config.map(|it| edits::between(Some(&asked(it.before.json())), Some(&asked(object)), &Abandoned::default()));
    let ties = ties(name, object);
    let (is_found, is_variable) = (*is_found, topic == VARIABLE);
    let judge = move |case: &Case<'_>| {
        let edits = told.as_deref().unwrap_or(case.edits);
        let deed = match () {
            () if case.fields.is_none() => Some(Deed::new(Action::Delete, "deleted")),
            () if !edits.is_empty() => Some(Deed::new(Action::Update, Case { edits, ..*case }.summary(|path| path))),
            () if is_found || told.is_some() => None,
            () if is_new => (!case.existed()).then(|| Deed::new(Action::Create, "created")),
            () if is_variable => Some(Deed::new(Action::Update, "changed, and its values are not recorded")),
            () => {
                (!case.existed()).then(|| Deed::new(Action::Update, "changed, but the version before is not recorded"))
            }
        };
        let deed = deed.map(|deed| Deed { by: Doer::token(&by), edits: told, ..deed.echo_if(is_echo) });
        Some(Verdict { deed, ties, ..Verdict::default() })
    };
    let intent = Intent {
        subject: Subject { label: label.clone(), ..Subject::new(name.clone()) },
        fields: (!is_deletion).then(|| asked(object)),
        mark: if is_variable { index("ModifyIndex").unwrap_or_default() } else { String::new() },
        is_first: false,
        judge: Box::new(judge),
    };
    Some(Observation {
        intent: Some(intent),
        tokens: Vec::from_iter((topic == ACL_TOKEN).then(|| (name.clone(), label))),
        ..Observation::default()
    })
}

/// What the recorder has found by listing the tokens.
pub fn token_names(event: &Event) -> Option<Observation> {
    let TokenNames { names } = (event.topic == notices::RECONCILE).then(|| event.payload.parse().ok())??;
    let tokens = names.into_iter().map(|(accessor, name)| (Ref::new(NAME, ACL_TOKEN, "", &accessor), name));
    Some(Observation { tokens: tokens.take(TokenNames::MAX).collect(), ..Observation::default() })
}

fn is_login(token_name: &str) -> bool {
    token_name.starts_with("JWT-") || token_name.starts_with("OIDC-")
}

/// For an event that is a deed by itself.
fn command(name: &Ref, position: u64, deed: Deed) -> Observation {
    let judge = Box::new(|_: &Case<'_>| Some(Verdict { deed: Some(deed), ..Verdict::default() }));
    let subject = Subject::new(name.clone());
    let intent =
        Intent { subject, fields: Some(Payload::default()), mark: position.to_string(), is_first: false, judge };
    Observation { intent: Some(intent), ..Observation::default() }
}

fn ties(name: &Ref, object: Json<'_>) -> Ties {
    let job = |namespace: &str, id: &str, verb| Some(Tie::new(Ref::new(NAME, JOB, namespace, id), verb, 0.9));
    let affected = || match &*name.topic {
        OPERATOR if name.key == "scheduler" => Some(Tie::new(Ref::cluster(), "configures the scheduler of", 0.3)),
        VARIABLE => job(&name.namespace, name.key.strip_prefix("nomad/jobs/")?.split('/').next()?, "is read by"),
        _ => {
            let target = object.get("JobACL")?;
            job(&target.get("Namespace")?.as_str()?, &target.get("JobID")?.as_str()?, "gives rights to")
        }
    };
    Ties { affects: Vec::from_iter(affected()), ..Ties::default() }
}
