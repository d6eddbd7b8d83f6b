//! Warns where the outcome of an apply or a deletion would read as more than it is.

use std::sync::Arc;
use std::time::Duration;

use super::kind::{API_VERSION, Kind, OWN_API_VERSION, is_own_group};
use super::misspelling::is_kubernetes_group;
use super::{Resources, Wanted, set};
use crate::acl::Caller;
use crate::api::resource::Resource;
use crate::api::resource::apply::{Effect, Outcome};
use crate::api::resource::id::{CONFIG_MAP, ResourceId, SECRET, is_form_of};
use crate::api::state::{Name, Selector, family_names};
use crate::api::warning::{Warning, WarningCode};
use crate::error::Result;
use crate::event::source::SourceKind;
use crate::history::coverage::range;
use crate::history::family::Families;
use crate::history::state;
use crate::views::Views;

/// How many of a request's resources, and how many of its queries, are compared with the recording.
const MAX_LOOKUPS: usize = 20;
/// The change is committed, and its answer must not wait long for a projection that lags.
const PATIENCE: Duration = Duration::from_secs(3);

/// Where to look for what else a name may have meant.
pub struct Caveats<'a> {
    pub resources: &'a Resources,
    pub views: &'a Views,
    pub families: &'a Families,
    pub caller: &'a Caller,
}

impl Caveats<'_> {
    pub async fn of(&self, effects: &[Effect]) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(effects.iter().filter_map(|it| only_stored(it.resource.as_ref()?)));
        let look_up = async {
            self.of_queries(effects, &mut warnings).await?;
            self.of_clusters(effects, &mut warnings).await
        };
        if !matches!(tokio::time::timeout(PATIENCE, look_up).await, Ok(Ok(()))) {
            let message = "the names could not be compared with the recording; note that apply never changes a cluster";
            warnings.push(Warning::new(WarningCode::ProjectionIncomplete, message));
        }
        warnings
    }

    async fn of_queries(&self, effects: &[Effect], warnings: &mut Vec<Warning>) -> Result<()> {
        let queries = effects.iter().filter_map(|effect| {
            let resource = effect.resource.as_ref()?;
            let rules = self.resources.kinds.iter().find(|rules| Some(rules.kind) == Kind::of(resource))?;
            Some((&effect.id, rules.query?(resource)?))
        });
        for (id, query) in Vec::from_iter(queries.take(MAX_LOOKUPS)) {
            let found = range::of_names(self.views, self.families, Arc::new(self.caller.reader()), &query).await?;
            warnings.extend(found.iter().map(|warning| Warning::new(warning.code, format!("{id}: {warning}"))));
        }
        Ok(())
    }

    async fn of_clusters(&self, effects: &[Effect], warnings: &mut Vec<Warning>) -> Result<()> {
        let may_mislead = |effect: &&Effect| match &effect.resource {
            Some(resource) if is_own_group(resource.group()) => false,
            Some(_) if is_read_by_annals(&effect.id) => effect.outcome == Outcome::Created,
            _ => true,
        };
        let effects = Vec::from_iter(effects.iter().filter(may_mislead));
        if effects.is_empty() {
            return Ok(());
        }
        let mut sources = self.views.log().sources().await?;
        sources.retain(|source| !source.retired && self.caller.rights.sees_source(&source.name));
        let has_kubernetes = sources.iter().any(|source| source.kind == SourceKind::Kubernetes);
        let has_cluster = has_kubernetes || sources.iter().any(|source| source.kind == SourceKind::Nomad);

        let mut lookups = Lookups { caveats: self, left: MAX_LOOKUPS };
        let mut spellings = Lookups { caveats: self, left: MAX_LOOKUPS };
        let mut stored = Vec::new();
        for Effect { id, outcome, resource, .. } in effects {
            let Some(resource) = resource else {
                if *outcome == Outcome::Absent {
                    warnings.extend(spellings.other_spelling(id).await);
                }
                if *outcome == Outcome::Absent || has_cluster {
                    warnings.extend(lookups.recorded(id.kind(), Some(id.name())).await?.as_ref().map(not_deleted));
                }
                continue;
            };
            let is_for_a_cluster = if is_read_by_annals(id) {
                has_kubernetes && lookups.recorded(id.kind(), Some(id.name())).await?.is_some()
            } else if is_kubernetes_group(resource.group()) {
                // A cluster may also be known from an import alone.
                has_cluster || !stored.is_empty() || lookups.recorded(id.kind(), None).await?.is_some()
            } else {
                has_kubernetes
            };
            stored.extend(is_for_a_cluster.then_some(id));
        }
        warnings.extend(not_applied(&stored));
        Ok(())
    }
}

/// Each finds nothing once the request has had its share, or if the caller may not read what it would find.
struct Lookups<'a> {
    caveats: &'a Caveats<'a>,
    left: usize,
}

impl Lookups<'_> {
    fn may_look(&mut self) -> bool {
        let left = self.left;
        self.left = left.saturating_sub(1);
        left > 0
    }

    /// A recorded object of this kind that exists now, in any namespace.
    async fn recorded(&mut self, kind: &str, name: Option<&str>) -> Result<Option<Name>> {
        if !self.may_look() {
            return Ok(None);
        }
        let Caveats { views, families, caller, .. } = self.caveats;
        let family = name.is_none().then(|| family_names::KUBERNETES.to_owned());
        let selector =
            Selector { topic: Some(kind.to_owned()), key: name.map(str::to_owned), family, ..Selector::default() };
        match state::read(views, families, &caller.reader(), &selector, &state::Question::default()).await {
            Ok(state) => {
                let mut names = state.objects.into_iter().map(|found| found.version.name);
                Ok(names.find(|name| name.family != family_names::RESOURCE))
            }
            Err(error) if error.is_retryable() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Finds the resource that was meant, if its kind was given in another case or as a plural.
    async fn other_spelling(&mut self, id: &ResourceId) -> Option<Warning> {
        let (namespace, name) = (Some(id.namespace().to_owned()), Some(id.name().to_owned()));
        let wanted = self.may_look().then(|| Wanted { namespace, name, ..Wanted::default() })?;
        let listing = self.caveats.resources.list(&self.caveats.caller.rights, &wanted, false).await.ok()?;
        let mut ids = listing.items.iter().map(Resource::id);
        let meant = ids.find(|other| *other != id && is_form_of(id.kind(), other.kind()))?;
        let message = format!("{meant} exists, and was not deleted: write its kind as {}", meant.kind());
        Some(Warning::new(WarningCode::UnknownName, message))
    }
}

/// Whether Blueprints, Profiles and Sinks take their settings from this kind, so that it is at home in annals.
fn is_read_by_annals(id: &ResourceId) -> bool {
    [SECRET, CONFIG_MAP].contains(&id.kind())
}

/// Warns of a resource that looks as if annals would act on it.
fn only_stored(resource: &Resource) -> Option<Warning> {
    let id = resource.id();
    if Kind::of(resource).is_some() || id.is_secret() || [set::KIND, CONFIG_MAP].contains(&id.kind()) {
        return None;
    }
    let acted_on = match Kind::resembling(resource) {
        Some(kind) => format!("the kind {} of apiVersion {}", kind.as_str(), kind.api_version()),
        None if is_own_group(resource.group()) => {
            let kinds_of = |version| {
                Vec::from_iter(Kind::ALL.into_iter().filter(|it| it.api_version() == version).map(Kind::as_str))
                    .join(", ")
            };
            let versions = [OWN_API_VERSION, API_VERSION].map(|version| format!("{} of {version}", kinds_of(version)));
            format!("no kind {}, but on {}", id.kind(), versions.join(", and on "))
        }
        None => return None,
    };
    Some(Warning::new(WarningCode::UnknownName, format!("{id} is only stored; annals acts on {acted_on}")))
}

fn not_applied(stored: &[&ResourceId]) -> Option<Warning> {
    let subject = match stored {
        [] => return None,
        [only] => format!("{only} is"),
        [first, rest @ ..] => format!("{first} and {} more are", rest.len()),
    };
    let message =
        format!("{subject} only stored in annals, since apply never changes a cluster: for that, use kubectl apply");
    Some(Warning::new(WarningCode::NotInCluster, message))
}

fn not_deleted(Name { topic, key, source, .. }: &Name) -> Warning {
    let advice = "annals deletes only what was applied to it, so use the cluster's own tools";
    Warning::new(
        WarningCode::NotInCluster,
        format!("{topic} {key} is recorded from {source}, and stays there: {advice}"),
    )
}
