//! The list of projections.

use crate::history::changes::Changes;
use crate::history::family::Families;
use crate::history::projection::Versions;
use crate::kubernetes::audit::view::AuditView;
use crate::kubernetes::views::KubernetesViews;
use crate::nomad::views::NomadViews;
use crate::operator::changes::ConfigChanges;
use crate::views::{Packs, Projections};

/// Retention prunes them in this order. History comes first, since the others keep the rows of what it keeps.
pub fn built_in(families: &Families) -> Projections {
    Projections::default()
        .with(Versions(families.clone()))
        .with(ConfigChanges)
        .with(NomadViews(families.clone()))
        .with(KubernetesViews(families.clone()))
        .with(AuditView)
        .with(Changes(families.clone()))
        .with(Packs)
}
