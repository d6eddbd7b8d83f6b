//! Which of Nomad's topics a recording has, and how completely.

use crate::event::names::topics::*;
use crate::filter::query::TopicFilter;
use crate::history::family::Intake;

/// The topics that come on the stream, and so can be chosen.
pub const STREAMED: [&str; 16] = [
    ACL_AUTH_METHOD,
    ACL_BINDING_RULE,
    ACL_POLICY,
    ACL_ROLE,
    ACL_TOKEN,
    ALLOCATION,
    CSI_PLUGIN,
    CSI_VOLUME,
    DEPLOYMENT,
    EVALUATION,
    HOST_VOLUME,
    JOB,
    NODE,
    NODE_POOL,
    SERVICE,
    VARIABLE,
];

/// The topics whose objects are compared with the cluster's own.
pub const COMPARED: [&str; 4] = [JOB, NODE, ALLOCATION, OPERATOR];

/// The chosen topics as a source's status lists them: `Job`, or `Job:web` for a part of one.
pub fn names(chosen: &[TopicFilter]) -> Vec<String> {
    let name = |filter: &TopicFilter| match filter {
        TopicFilter { topic: Some(topic), key: None } => topic.clone(),
        _ => filter.to_string(),
    };
    chosen.iter().map(name).collect()
}

/// What a recorder does with a topic, given the [`names`] of those that were chosen. With none, it takes all.
pub fn of(chosen: &[String], topic: &str) -> Intake {
    if topic == OPERATOR {
        return Intake::Recorded;
    }
    if !STREAMED.contains(&topic) {
        return Intake::Foreign;
    }
    if !chosen.is_empty() && !chosen.iter().any(|name| name == topic) {
        let advice = format!("it takes only {}, so add --nomad-topic {topic}", chosen.join(", "));
        return Intake::NotChosen { advice, is_standard: true };
    }
    if COMPARED.contains(&topic) { Intake::Recorded } else { Intake::Unlisted }
}
