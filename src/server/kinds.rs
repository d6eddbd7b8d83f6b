//! The list of the kinds of resource that the leader acts on, with the rules for writing each.

use crate::actions::admission::{ACTION_SET, BLUEPRINT, SCHEDULE};
use crate::archive::profile::PROFILE;
use crate::delivery::alerts::ALERT;
use crate::delivery::spec::SINK;
use crate::resources::KindRules;
use crate::resources::view::VIEW;

pub const KINDS: &[KindRules] = &[BLUEPRINT, ACTION_SET, SCHEDULE, SINK, PROFILE, VIEW, ALERT];
