//! What is wrong although appends may succeed, in a few words each.

use std::time::Duration;

use crate::api::status::{FailingChore, OPTIONAL, SourceState, SourceStatus, Status};
use crate::archive::presence;
use crate::event::time;

/// A recording or a projection that is less far behind is only busy.
const USUAL_LAG: Duration = Duration::from_secs(60);

/// The status must hold only what the caller may see. `slowest` is the projection that is furthest behind.
pub fn reasons(status: &Status, failing_sinks: usize, slowest: Option<(String, Duration)>) -> Vec<String> {
    let mut reasons = Vec::from_iter(status.sources.iter().filter(|source| !source.retired).filter_map(of_source));
    reasons.extend(match failing_sinks {
        0 => None,
        1 => Some("1 Sink failing".to_owned()),
        several => Some(format!("{several} Sinks failing")),
    });
    reasons.extend(status.failing.iter().map(of_chore));
    reasons.extend(status.set_aside.keys().map(|name| format!("projection {name} has set events aside")));
    reasons.extend(slowest.and_then(|(name, lag)| behind(&format!("projection {name}"), lag)));
    reasons
}

fn of_source(SourceStatus { name, state, warnings, lag_seconds, .. }: &SourceStatus) -> Option<String> {
    let part = |warning: &str| warning.split_once(": ").map_or(warning, |(part, _)| part).to_owned();
    let faults = Vec::from_iter(warnings.iter().filter(|warning| !warning.ends_with(OPTIONAL)));
    match ((*state)?, faults.as_slice()) {
        (SourceState::Following, []) => behind(name, Duration::from_secs((*lag_seconds)?)),
        (SourceState::Following, [only]) => Some(format!("{name} cannot read {}", part(only))),
        (SourceState::Following, [first, rest @ ..]) => {
            Some(format!("{name} cannot read {} and {} more", part(first), rest.len()))
        }
        (state, _) => Some(format!("{name} {}", state.as_str())),
    }
}

fn of_chore(FailingChore { name, .. }: &FailingChore) -> String {
    if name == presence::CHORE { "archive missing".to_owned() } else { format!("{name} failing") }
}

fn behind(what: &str, lag: Duration) -> Option<String> {
    (lag >= USUAL_LAG).then(|| format!("{what} {} behind", time::duration(lag)))
}
