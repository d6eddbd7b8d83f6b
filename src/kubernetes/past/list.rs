//! The objects of one kind as of a moment, in Kubernetes's order and a bounded step at a time.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::Options;
use super::resources::{self, NAMESPACE, Resource, Stock};
use crate::api::state::{Found, Moment, Name, Version, decode_next, encode_next};
use crate::api::warning::{Warning, WarningCode};
use crate::error::{Error, Result, excerpt};
use crate::event::limits::{self, PAGE_OBJECTS};
use crate::event::source::SourceKind;
use crate::filter::fields::FieldSelector;
use crate::filter::objects::ObjectFilter;
use crate::history::LastVersion;
use crate::history::as_of::AsOf;
use crate::history::contents::Waiting;
use crate::json::payload::Payload;
use crate::kubernetes::{ChangeKind, EVENT, POD, family};
use crate::log::read::timed;

/// How long a cluster keeps an Event by default. Their ends are not recorded.
const EVENT_LIFETIME: TimeDelta = TimeDelta::hours(1);
/// While a kind has had no more versions, a walk would spend its time passing over the objects that came later.
const FEW_VERSIONS: usize = 5000;
pub const NAME_FIELD: &str = "metadata.name";
pub const NAMESPACE_FIELD: &str = "metadata.namespace";

/// What Kubernetes can select its own kinds by, beside those two. A misspelt field would match nothing in silence.
const FIELDS: [(&str, &str); 9] = [
    (
        POD,
        "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork status.phase \
         status.podIP status.nominatedNodeName",
    ),
    (
        EVENT,
        "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid involvedObject.apiVersion \
         involvedObject.resourceVersion involvedObject.fieldPath reason reportingComponent source type \
         regarding.kind regarding.namespace regarding.name regarding.uid reportingController",
    ),
    ("Secret", "type"),
    (NAMESPACE, "status.phase"),
    ("Node", "spec.unschedulable"),
    ("Service", "spec.clusterIP spec.type"),
    ("ReplicaSet", "status.replicas"),
    ("Job", "status.successful"),
    ("CertificateSigningRequest", "spec.signerName"),
];

/// The fields that an object has elsewhere. An Event may be recorded in one of its groups and asked for in the other.
const OTHER_PATHS: [(&str, &[&str]); 13] = [
    ("status.successful", &["status.succeeded"]),
    ("source", &["source.component", "reportingComponent", "reportingController"]),
    ("reportingComponent", &["reportingController"]),
    ("involvedObject.kind", &["regarding.kind"]),
    ("involvedObject.namespace", &["regarding.namespace"]),
    ("involvedObject.name", &["regarding.name"]),
    ("involvedObject.uid", &["regarding.uid"]),
    ("involvedObject.apiVersion", &["regarding.apiVersion"]),
    ("reportingController", &["reportingComponent"]),
    ("regarding.kind", &["involvedObject.kind"]),
    ("regarding.namespace", &["involvedObject.namespace"]),
    ("regarding.name", &["involvedObject.name"]),
    ("regarding.uid", &["involvedObject.uid"]),
];

/// The objects that a request means.
#[derive(Clone)]
pub struct Scope {
    pub resource: Resource,
    /// `None` is all. It is empty for a kind that has none.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub filter: ObjectFilter,
}

impl Scope {
    pub fn new(resource: Resource, namespace: Option<&str>, name: Option<&str>, options: &Options) -> Result<Self> {
        let labels = options.label_selector.parse().map_err(|error: Error| error.about("labelSelector"))?;
        let fields = fields_of(&resource, &options.field_selector).map_err(|error| error.about("fieldSelector"))?;
        let namespace = if resource.is_namespaced { namespace.or(fields.required(NAMESPACE_FIELD)) } else { Some("") };
        let [namespace, name] = [namespace, name.or(fields.required(NAME_FIELD))].map(|it| it.map(str::to_owned));
        Ok(Self { resource, namespace, name, filter: ObjectFilter { labels, fields } })
    }

    /// Refuses a caller who can see none of them, whether there are any or not. Anyone may ask for the namespaces.
    pub fn authorize(&self, as_of: &AsOf) -> Result<()> {
        let Self { resource, namespace, .. } = self;
        match resource.is(NAMESPACE) {
            true => Ok(()),
            false => super::review::require_reader(as_of, &resource.kind, namespace.as_deref()),
        }
    }
}

fn fields_of(resource: &Resource, text: &str) -> Result<FieldSelector> {
    let mut fields: FieldSelector = text.parse()?;
    fields.fields().filter_map(|field| fields.required(field)).try_for_each(limits::check_name)?;
    if resource.is_standard {
        let own = FIELDS.iter().filter(|(kind, _)| *kind == resource.kind).flat_map(|it| it.1.split_whitespace());
        let known = Vec::from_iter([NAME_FIELD, NAMESPACE_FIELD].into_iter().chain(own));
        if let Some(odd) = fields.fields().find(|field| !known.contains(field)) {
            return Err(Error::invalid(format!("{} is not one of {}", excerpt(odd), known.join(", "))));
        }
        OTHER_PATHS.into_iter().for_each(|(field, paths)| fields.add_paths(field, paths));
    }
    Ok(fields)
}

/// A list's `continue`. It names an object that the caller has been given.
#[derive(Serialize, Deserialize)]
pub struct Continue {
    /// How much of the log the first page saw.
    pub seen: u64,
    /// The first page's moment, which a URL may give as an age.
    time: Option<DateTime<Utc>>,
    after: Place,
}

/// A namespace and a name.
type Place = (String, String);

impl Continue {
    pub fn read(options: &Options) -> Result<Option<Self>> {
        let given = Some(&options.r#continue).filter(|text| !text.is_empty());
        let is_storable = |it: &Self| limits::check_name(&it.after.0).and(limits::check_name(&it.after.1)).is_ok();
        let read = |text: &String| decode_next(text).ok().filter(is_storable);
        given
            .map(|text| read(text).ok_or_else(|| Error::invalid("continue: must be that of an earlier answer")))
            .transpose()
    }

    pub fn moment(&self) -> Option<Moment> {
        self.time.map(Moment::Time)
    }
}

/// Where the names of the objects come from.
enum Way {
    /// The index of versions, in which it passes over the names that fail the test.
    Walk(Box<dyn Fn(&str) -> bool + Send + Sync>),
    /// These objects, in the order of the list.
    Named(Vec<Place>),
    /// The Pods that were ever on a node.
    OnNode(String),
    /// The Events of a time, which the index would give only after all older ones.
    Events,
    /// The source has no Namespaces, or none that the caller may read, so they are made up from these names.
    Inhabited(BTreeSet<String>),
}

pub struct Lister {
    as_of: AsOf,
    scope: Scope,
    way: Way,
    /// The last object that has been put in `waiting`, or passed over.
    walked: Option<Place>,
    waiting: Waiting,
    has_walked_all: bool,
    /// The last object that has been given.
    given: Option<Place>,
    /// Whether a step has found more than it could give.
    has_left_some: bool,
}

#[derive(sqlx::FromRow)]
struct Stop {
    namespace: String,
    key: String,
    #[sqlx(flatten)]
    last: LastVersion,
}

impl Lister {
    pub async fn start(as_of: AsOf, scope: Scope, after: Option<Continue>) -> Result<Self> {
        let Scope { resource, namespace, name, filter } = &scope;
        let node = filter.fields.required("spec.nodeName").filter(|_| resource.is(POD));
        let way = match (namespace.clone().zip(name.clone()), node) {
            _ if resource.is(NAMESPACE) && !has_namespaces(&as_of, resource).await? => {
                Way::Inhabited(resources::inhabited_namespaces(&as_of).await?)
            }
            (Some(place), _) => Way::Named(vec![place]),
            (None, Some(node)) => Way::OnNode(node.to_owned()),
            _ if resource.is(EVENT) => Way::Events,
            _ if namespace.is_none()
                && let Some(places) = few_objects(&as_of, resource).await? =>
            {
                Way::Named(places)
            }
            _ => Way::Walk(Box::new(|_| true)),
        };
        Ok(Self { walked: after.map(|it| it.after), ..Self::new(as_of, scope, way) })
    }

    /// The objects of a kind without namespaces whose names are wanted.
    pub fn of_names(as_of: AsOf, resource: Resource, is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        let scope = Scope { resource, namespace: Some(String::new()), name: None, filter: ObjectFilter::default() };
        Self::new(as_of, scope, Way::Walk(Box::new(is_wanted)))
    }

    fn new(as_of: AsOf, scope: Scope, way: Way) -> Self {
        let waiting = Waiting::new();
        Self { as_of, scope, way, walked: None, waiting, has_walked_all: false, given: None, has_left_some: false }
    }

    /// Gives at most `most` objects, and may give none although more follow. Returns `None` at the end. Once it has
    /// given `most`, only its [`continuation`](Self::continuation) goes on.
    pub async fn next(&mut self, most: usize) -> Result<Option<Vec<Found>>> {
        let mut objects = match &self.way {
            _ if self.is_at_end() => return Ok(None),
            Way::Inhabited(names) => {
                self.has_walked_all = true;
                self.made_up_namespaces(names)?
            }
            _ => self.read(most).await?,
        };
        self.has_left_some = objects.len() > most;
        objects.truncate(most);
        if let Some(Name { namespace, key, .. }) = objects.last().map(|found| &found.version.name) {
            self.given = Some((namespace.clone(), key.clone()));
        }
        Ok(Some(objects))
    }

    /// Returns `None` if no more objects follow.
    pub fn continuation(&self) -> Option<String> {
        let after = self.given.clone().filter(|_| !self.is_at_end() || self.has_left_some)?;
        Some(encode_next(&Continue { seen: self.as_of.cutoff.position, time: self.as_of.cutoff.time, after }))
    }

    fn is_at_end(&self) -> bool {
        self.has_walked_all && self.waiting.is_empty()
    }

    /// What is not known of the list, whose first step has found these.
    pub async fn warnings(&self, found: &[Found]) -> Result<Vec<Warning>> {
        let (as_of, Scope { resource, namespace, name, .. }) = (&self.as_of, &self.scope);
        if let Way::Inhabited(_) = self.way {
            let message = "these are the namespaces with objects that can be read: the Namespaces themselves cannot";
            return Ok(Vec::from_iter(name.is_none().then(|| Warning::new(WarningCode::KindNotRecorded, message))));
        }
        let mut warnings = as_of.warnings(&resource.selector(namespace.as_deref(), name.as_deref()), found).await?;
        // Discovery has named the kind, so it is not misspelt.
        warnings.retain(|warning| warning.code != WarningCode::UnknownName);
        if found.is_empty() && as_of.source.kind != SourceKind::Kubernetes && !Stock::take(as_of).await?.has(resource) {
            let (source, kind) = (&as_of.source.name, &resource.kind);
            let message = format!("no {kind} was imported into {source}, so whether the cluster had any is not known");
            warnings.push(Warning::new(WarningCode::KindNotRecorded, message));
        }
        Ok(warnings)
    }

    async fn read(&mut self, most: usize) -> Result<Vec<Found>> {
        if self.waiting.is_empty() {
            self.walk().await?;
        }
        let Scope { filter, name, .. } = &self.scope;
        self.waiting.retain(|(own, _)| name.as_ref().is_none_or(|name| *name == own.key));
        let most = if *filter == ObjectFilter::default() { most } else { usize::MAX };
        self.as_of.page(&mut self.waiting, most, filter).await
    }

    /// Finds the next versions.
    async fn walk(&mut self) -> Result<()> {
        let Self { as_of, scope: Scope { resource, namespace, filter, .. }, walked, .. } = &*self;
        let (pool, family) = (as_of.asker.views.pool(), resource.stored_family());
        let name = |(namespace, key): &Place| as_of.name(&family, &resource.kind, namespace, key);
        let candidates = |table: &str, condition: &str| {
            let sql = format!(
                "SELECT namespace, name FROM annals.projected_kubernetes_{table}
                 WHERE source = $1 AND ($2::text IS NULL OR namespace = $2) AND {condition}
                   AND ($3::text IS NULL OR (namespace || '/', name) > ($3 || '/', $4))
                 GROUP BY namespace, name ORDER BY namespace || '/', name LIMIT {PAGE_OBJECTS}"
            );
            let (after_namespace, after_name) = walked.clone().unzip();
            let query = sqlx::query_as::<_, Place>(AssertSqlSafe(sql)).persistent(false);
            query.bind(&as_of.source.name).bind(namespace).bind(after_namespace).bind(after_name)
        };
        let places = match &self.way {
            Way::Walk(_) | Way::Inhabited(_) => return self.walk_index().await,
            Way::Named(places) => {
                let start = walked.as_ref().map_or(0, |last| places.partition_point(|it| order(it) <= order(last)));
                places[start..].iter().take(PAGE_OBJECTS).cloned().collect()
            }
            Way::OnNode(node) => {
                timed(candidates("objects", "kind = 'Pod' AND node = $5").bind(node).fetch_all(pool)).await?
            }
            Way::Events => {
                let condition = "last_time > coalesce($5::timestamptz, '-infinity') AND first_time <= $6
                                 AND ($7::text IS NULL OR object_name = $7)";
                // The cutoff decides exactly. A position's time may be well before that of the Events below it.
                let query = candidates("events", condition).bind(self.events_since()).bind(as_of.time + EVENT_LIFETIME);
                timed(query.bind(filter.fields.required("involvedObject.name")).fetch_all(pool)).await?
            }
        };
        let mut versions = as_of.versions(places.iter().map(name).collect()).await?;
        let since = self.events_since().filter(|_| resource.is(EVENT));
        versions.retain(|(_, last)| since.is_none_or(|since| last.time > since));
        (self.waiting, self.has_walked_all, self.walked) =
            (versions, places.len() < PAGE_OBJECTS, places.last().cloned());
        Ok(())
    }

    /// The present of an imported recording is when it was made, and all of its Events count.
    fn events_since(&self) -> Option<DateTime<Utc>> {
        let AsOf { is_past, source, time, .. } = &self.as_of;
        (*is_past || source.kind == SourceKind::Kubernetes).then(|| *time - EVENT_LIFETIME)
    }

    async fn walk_index(&mut self) -> Result<()> {
        let Self { as_of, scope: Scope { resource, namespace, .. }, walked, way, .. } = &*self;
        let follows = match namespace {
            Some(_) => "annals.namespace_key(namespace) || '/' = walk.place AND key > walk.key",
            None => "(annals.namespace_key(namespace) || '/', key) > (walk.place, walk.key)",
        };
        let family = resource.stored_family();
        let (after_namespace, after_key) = walked.clone().unzip();
        let query = sqlx::query_as::<_, Stop>(AssertSqlSafe(format!(include_str!("walk.sql"), follows = follows)));
        let query = query.bind(&as_of.source.name).bind(&resource.kind).bind(&family);
        let query = query.bind(namespace.clone().or(after_namespace)).bind(after_key.unwrap_or_default());
        let query = query.bind(PAGE_OBJECTS as i32).bind(as_of.cutoff.position.cast_signed()).bind(as_of.cutoff.time);
        let stops = timed(query.fetch_all(as_of.asker.views.pool())).await?;

        let is_wanted = |stop: &&Stop| if let Way::Walk(is_wanted) = way { is_wanted(&stop.key) } else { true };
        let version = |it: &Stop| (as_of.name(&family, &resource.kind, &it.namespace, &it.key), it.last);
        self.waiting = stops.iter().filter(is_wanted).map(version).filter(|it| as_of.shows(it)).collect();
        self.has_walked_all = stops.len() < PAGE_OBJECTS;
        self.walked = stops.into_iter().next_back().map(|stop| (stop.namespace, stop.key));
        Ok(())
    }

    fn made_up_namespaces(&self, names: &BTreeSet<String>) -> Result<Vec<Found>> {
        let Scope { name: only, filter, .. } = &self.scope;
        let is_next = |name: &&String| self.walked.as_ref().is_none_or(|(_, after)| *name > after);
        let mut objects = Vec::new();
        for name in names.iter().filter(is_next).filter(|name| only.as_ref().is_none_or(|only| only == *name)) {
            let object = serde_json::json!({"apiVersion": "v1", "kind": NAMESPACE, "metadata": {"name": name}});
            let version = Version {
                name: self.as_of.name(family::NAME, NAMESPACE, "", name),
                kind: ChangeKind::Added.as_str().to_owned(),
                position: 0,
                index: 0,
                time: self.as_of.time,
                deleted: false,
                erased: false,
            };
            objects.push(Found { version, object: Payload::new(&object)? });
        }
        objects.retain(|found| filter.matches(found.object.json()));
        Ok(objects)
    }
}

/// The objects of a kind that have had a version by the moment, unless there are many versions.
async fn few_objects(as_of: &AsOf, resource: &Resource) -> Result<Option<Vec<Place>>> {
    let Some(time) = as_of.cutoff.time else { return Ok(None) };
    let sql = "SELECT namespace, key FROM annals.projected_versions
               WHERE family LIKE 'kubernetes%' AND source = $1 AND topic = $2 AND time <= $3 ORDER BY time LIMIT $4";
    let query = sqlx::query_as(sql).bind(&as_of.source.name).bind(&resource.kind).bind(time).bind(FEW_VERSIONS as i64);
    let mut places: Vec<Place> = timed(query.fetch_all(as_of.asker.views.pool())).await?;
    if places.len() == FEW_VERSIONS {
        return Ok(None);
    }
    places.sort_by_cached_key(order);
    places.dedup();
    Ok(Some(places))
}

/// Kubernetes orders a list by `NAMESPACE/NAME`.
fn order((namespace, name): &Place) -> (String, String) {
    (format!("{namespace}/"), name.clone())
}

/// Without any, kubectl would say of each object that it does not find that its namespace does not exist.
async fn has_namespaces(as_of: &AsOf, resource: &Resource) -> Result<bool> {
    Ok(as_of.may_read(&as_of.name(family::NAME, NAMESPACE, "", "")) && Stock::take(as_of).await?.has(resource))
}
