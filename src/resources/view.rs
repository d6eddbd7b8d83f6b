//! The kind View, whose tables the room `views` keeps.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::{Kind, KindRules};
use crate::api::resource::Resource;
use crate::api::resource::apply::{Effect, Operation, Outcome};
use crate::api::resource::id::DEFAULT_NAMESPACE;
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, Result};
use crate::log::mirror::Mirror;
use crate::views::Views;
use crate::views::declared::{Declaration, Spec, check_identifier};

/// How long an apply waits for the leader, so that the next command finds a small View filled.
const PATIENCE: Duration = Duration::from_secs(2);

pub const VIEW: KindRules = KindRules {
    query: Some(|it| read(it).ok()?.query().ok()),
    needs_activation: true,
    ..KindRules::new(Kind::View, check)
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct View {
    spec: Spec,
}

fn read(resource: &Resource) -> Result<Spec> {
    Ok(Kind::View.read::<View>(resource)?.spec)
}

fn check(resource: &Resource) -> Result<()> {
    if resource.id().namespace() != DEFAULT_NAMESPACE {
        return Err(Error::invalid("metadata.namespace: all Views share one SQL schema, so leave this out"));
    }
    check_identifier(resource.id().name()).map_err(|error| error.about("metadata.name"))?;
    read(resource)?.check()
}

fn declaration(resource: &Resource) -> Declaration {
    let spec = read(resource).ok().filter(|_| super::is_activated(resource));
    Declaration { name: resource.id().name().to_owned(), spec }
}

pub fn mirror() -> Mirror<Declaration> {
    super::mirror(Kind::View, |resource, _| Some(declaration(&resource)))
}

/// Fails if Postgres could not take the Views that these operations write.
pub async fn check_room(views: &Views, operations: &[Operation]) -> Result<()> {
    let written = operations.iter().filter_map(Operation::resource).filter(|it| Kind::of(it) == Some(Kind::View));
    let names = Vec::from_iter(written.map(|it| it.id().name()));
    if names.is_empty() { Ok(()) } else { views.check_room_for(&names).await }
}

/// Waits briefly until the Views are as the batch at `position` has left them, and warns of each that is not yet.
pub async fn settle(views: &Views, effects: &[Effect], position: u64) -> Vec<Warning> {
    let deadline = Instant::now() + PATIENCE;
    let mut warnings = Vec::new();
    for Effect { id, outcome, resource, .. } in effects {
        let is_view = id.kind() == Kind::View.as_str() && id.namespace() == DEFAULT_NAMESPACE;
        let (declaration, state) = match resource {
            Some(resource) if Kind::of(resource) == Some(Kind::View) => (declaration(resource), "is being filled"),
            None if is_view && *outcome == Outcome::Deleted => {
                (Declaration { name: id.name().to_owned(), spec: None }, "is yet to be dropped")
            }
            _ => continue,
        };
        if !matches!(views.await_declaration(&declaration, position, deadline).await, Ok(true)) {
            let message = format!("{} {state}: see `annals view list`", views.name_of_view(id.name()));
            warnings.push(Warning::new(WarningCode::ProjectionIncomplete, message));
        }
    }
    warnings
}
