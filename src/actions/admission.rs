//! The rules for writing Blueprints, ActionSets and Schedules.

use super::kanister::action_set::{ActionSet, State, cluster_of};
use super::kanister::blueprint::Blueprint;
use super::kanister::schedule::Schedule;
use crate::api::resource::Resource;
use crate::error::{Error, Result};
use crate::resources::{Kind, KindRules};

pub const BLUEPRINT: KindRules = KindRules {
    inputs: Some(super::inputs::follow),
    ..KindRules::new(Kind::Blueprint, |it| Kind::Blueprint.read::<Blueprint>(it)?.check())
};

pub const SCHEDULE: KindRules =
    KindRules::new(Kind::Schedule, |it| Kind::Schedule.read::<Schedule>(it)?.check(it.id()));

pub const ACTION_SET: KindRules = KindRules {
    check_change: protect_running,
    ..KindRules::new(Kind::ActionSet, |it| Kind::ActionSet.read::<ActionSet>(it)?.spec.check())
};

/// A leader that takes over a run must find its status, and the actions that were started.
fn protect_running(before: &Resource, after: Option<&Resource>) -> Result<()> {
    let Ok(ActionSet { spec, status }) = Kind::ActionSet.read(before) else { return Ok(()) };
    match after {
        _ if status.state != State::Running => Ok(()),
        None => Err(Error::conflict("is running: cancel it first")),
        Some(after) if spec.actions != Kind::ActionSet.read::<ActionSet>(after)?.spec.actions => {
            Err(Error::conflict("spec.actions: cannot change while they run: cancel them instead"))
        }
        Some(after) if cluster_of(after) != cluster_of(before) => {
            Err(Error::conflict("its cluster cannot change while it runs: cancel it instead"))
        }
        Some(_) => Ok(()),
    }
}
