//! Nomad's routes for reading jobs, allocations, nodes, deployments and evaluations, for a source and a moment.
//!
//! An event holds its object whole, so most answers are recorded objects or parts of them. Three things are in no event,
//! and are worked out: a job's [`summary`], the [`diff`]s between its [`versions`], and the job of an allocation.

mod allocations;
mod diff;
mod search;
mod stubs;
mod summary;
mod versions;

use serde::de::DeserializeOwned;

use self::search::Search;
use self::versions::Versions;
use super::family;
use crate::api::state::{Found, Moment, Name, Selector};
use crate::api::warning::{self, Warning, WarningCode};
use crate::error::{Error, ErrorKind, Result};
use crate::event::names::topics::{ALLOCATION, DEPLOYMENT, EVALUATION, JOB, NODE};
use crate::event::time;
use crate::history::as_of::{AsOf, check_size};
use crate::json::payload::Payload;
use crate::json::{Json, encoded};

/// Splits a region such as `prod@03:10` into its source and its moment. Either may be left out.
pub fn split_region(region: &str) -> Result<(Option<&str>, Option<Moment>)> {
    let (source, moment) = region.split_once('@').unwrap_or((region, ""));
    let time = (!moment.is_empty()).then(|| time::parse_moment(moment, time::now())).transpose();
    let time = time.map_err(|error| error.about("the region's moment"))?;
    Ok((Some(source).filter(|name| !name.is_empty()), time.map(Moment::Time)))
}

/// One of Nomad's routes. Most are about the object whose id the request has.
#[derive(Clone, Copy)]
pub enum Route {
    Jobs,
    Job,
    JobSummary,
    JobVersions,
    JobAllocations,
    JobEvaluations,
    JobDeployments,
    LatestDeployment,
    Allocations,
    Allocation,
    Nodes,
    Node,
    NodeAllocations,
    Deployments,
    Deployment,
    DeploymentAllocations,
    Evaluations,
    Evaluation,
    EvaluationAllocations,
}

pub struct Request {
    pub id: String,
    /// `None` is all of them.
    pub namespace: Option<String>,
    pub prefix: String,
    /// Also what belongs to an earlier job of the same id.
    pub all: bool,
    pub diffs: bool,
}

pub struct Reply {
    pub json: Vec<u8>,
    /// The highest index among the objects that were read for it.
    pub index: u64,
    pub warnings: Vec<Warning>,
}

/// Reads for one request.
struct Reader<'a> {
    as_of: &'a AsOf,
    index: u64,
    warnings: Vec<Warning>,
}

pub async fn answer(as_of: &AsOf, route: Route, request: &Request) -> Result<Reply> {
    let mut reader = Reader { as_of, index: 1, warnings: Vec::new() };
    let json = reader.answer(route, request).await?;
    check_size(json.len())?;
    Ok(Reply { json, index: reader.index, warnings: warning::limited(reader.warnings) })
}

impl Reader<'_> {
    async fn answer(&mut self, route: Route, request: &Request) -> Result<Vec<u8>> {
        let Request { id, prefix, all, diffs, .. } = request;
        let namespace = request.namespace.as_deref();
        let listed = |topic| Search { prefix, ..Search::all(topic, namespace.filter(|_| topic != NODE)) };
        let of_job = |topic| Search::by(topic, Some(namespace.unwrap_or("default")), "job_id", id);
        let job = self.name(JOB, namespace.unwrap_or("default"), id);
        Ok(match route {
            Route::Jobs => array(self.list(listed(JOB), stubs::job).await?),
            Route::Nodes => array(self.list(listed(NODE), stubs::node).await?),
            Route::Deployments => array(self.list(listed(DEPLOYMENT), whole).await?),
            Route::Evaluations => array(self.list(listed(EVALUATION), whole).await?),
            Route::Allocations => {
                let allocations = self.list(listed(ALLOCATION), stubs::allocation).await?;
                array(self.with_job_versions(allocations).await?)
            }
            Route::Job => bytes(self.named(job).await?),
            Route::Node => bytes(self.named(self.name(NODE, "", id)).await?),
            Route::Deployment => bytes(self.identified(DEPLOYMENT, id).await?),
            Route::Evaluation => bytes(self.identified(EVALUATION, id).await?),
            Route::Allocation => {
                let allocation = self.identified(ALLOCATION, id).await?;
                bytes(self.with_jobs(vec![allocation]).await?.remove(0))
            }
            Route::JobSummary => {
                let object = self.named(job.clone()).await?;
                to_json(&self.summary(&job, &object).await?)
            }
            Route::JobVersions => {
                self.named(job.clone()).await?;
                let (versions, warning) = Versions::of(self.as_of, job).into_history(*diffs).await?;
                self.warnings.extend(warning);
                versions
            }
            Route::JobEvaluations => array(self.list(of_job(EVALUATION), whole).await?),
            Route::JobAllocations => {
                let mut allocations = self.list(of_job(ALLOCATION), stubs::allocation).await?;
                self.keep_those_of(job, *all, &mut allocations).await?;
                array(self.with_job_versions(allocations).await?)
            }
            Route::JobDeployments | Route::LatestDeployment => {
                let mut deployments = self.list(of_job(DEPLOYMENT), whole).await?;
                self.keep_those_of(job, *all, &mut deployments).await?;
                match route {
                    Route::JobDeployments => array(deployments),
                    _ => bytes(
                        deployments.into_iter().max_by_key(|it| number(it.json(), "CreateIndex")).unwrap_or_default(),
                    ),
                }
            }
            Route::NodeAllocations => {
                self.as_of.asker.rights.require_kind(NODE, None)?;
                let mut allocations = self.search(Search::by(ALLOCATION, None, "node_id", id), whole).await?;
                allocations.sort_by_cached_key(|it| allocations::is_over(it.json()));
                array(self.with_jobs(allocations).await?)
            }
            Route::DeploymentAllocations | Route::EvaluationAllocations => {
                let column = if let Route::DeploymentAllocations = route { "deployment_id" } else { "evaluation_id" };
                let allocations = self.list(Search::by(ALLOCATION, None, column, id), stubs::allocation).await?;
                array(self.with_job_versions(allocations).await?)
            }
        })
    }

    fn name(&self, topic: &str, namespace: &str, id: &str) -> Name {
        self.as_of.name(family::NAME, topic, namespace, id)
    }

    /// What a job that was purged has left belongs to no later job of that id.
    async fn keep_those_of(&self, job: Name, all: bool, objects: &mut Vec<Payload>) -> Result<()> {
        if let Some(job) = self.as_of.object(job).await?.filter(|_| !all) {
            let created = number(job.object.json(), "CreateIndex");
            objects.retain(|it| number(it.json(), "CreateIndex") >= created);
        }
        Ok(())
    }

    /// A search that the caller has asked for.
    ///
    /// Nomad's clients show no warning. So where an empty list would only mean that nothing was recorded, it fails.
    async fn list(&mut self, search: Search<'_>, shape: fn(Json<'_>) -> Result<Payload>) -> Result<Vec<Payload>> {
        let Search { topic, namespace, .. } = search;
        self.require_reader(topic, namespace)?;
        let objects = self.search(search, shape).await?;
        let mut warnings = self.as_of.warnings(&selector(topic, namespace, None), &[]).await?;
        warnings.retain(|it| it.code != WarningCode::UnknownName);
        let is_unrecorded =
            |it: &&Warning| matches!(it.code, WarningCode::BeforeRecording | WarningCode::KindNotRecorded);
        if let Some(warning) = warnings.iter().find(is_unrecorded).filter(|_| objects.is_empty() && search.is_open()) {
            return Err(Error::new(ErrorKind::NotFound, &warning.message));
        }
        self.warnings.extend(warnings);
        Ok(objects)
    }

    fn require_reader(&self, topic: &str, namespace: Option<&str>) -> Result<()> {
        match namespace.or((topic == NODE).then_some("")) {
            Some(namespace) if !self.as_of.may_read(&self.name(topic, namespace, "")) => {
                Err(crate::acl::rights::denied())
            }
            Some(_) => Ok(()),
            None => self.as_of.asker.rights.require_kind(topic, None),
        }
    }

    async fn named(&mut self, name: Name) -> Result<Payload> {
        self.require_reader(&name.topic, Some(&name.namespace))?;
        let found = self.as_of.object(name.clone()).await?;
        self.required(selector(&name.topic, Some(&name.namespace), Some(&name.key)), found).await
    }

    /// An object by its UUID, in whichever namespace. One that the caller may not read is not found.
    async fn identified(&mut self, topic: &'static str, id: &str) -> Result<Payload> {
        self.require_reader(topic, None)?;
        let names = self.names_of(topic, id).await?;
        let found = self.as_of.objects(names).await?.pop();
        self.required(selector(topic, None, Some(id)), found).await
    }

    /// The error is in Nomad's words, which its clients look for, and then says what is not known.
    async fn required(&mut self, selector: Selector, found: Option<Found>) -> Result<Payload> {
        crate::event::limits::check_name(selector.key.as_deref().unwrap_or_default())?;
        let mut warnings = self.as_of.warnings(&selector, found.as_slice()).await?;
        let Some(Found { version, object }) = found else {
            warnings.retain(Warning::casts_doubt);
            let noun = match selector.topic()? {
                ALLOCATION => "alloc".to_owned(),
                EVALUATION => "eval".to_owned(),
                topic => topic.to_lowercase(),
            };
            let parts = [format!("{noun} not found")].into_iter().chain(warnings.into_iter().map(|it| it.message));
            return Err(Error::new(ErrorKind::NotFound, Vec::from_iter(parts).join("; ")));
        };
        self.warnings.append(&mut warnings);
        self.index = self.index.max(version.index);
        Ok(object)
    }
}

fn selector(topic: &str, namespace: Option<&str>, id: Option<&str>) -> Selector {
    let [topic, key, namespace, family] =
        [Some(topic), id, namespace, Some(family::NAME)].map(|it| it.map(str::to_owned));
    Selector { topic, key, namespace, family, ..Selector::default() }
}

fn whole(object: Json<'_>) -> Result<Payload> {
    Ok(object.into())
}

fn bytes(object: Payload) -> Vec<u8> {
    object.as_str().into()
}

fn array(objects: Vec<Payload>) -> Vec<u8> {
    encoded::array(objects.iter().map(|object| object.as_str().as_bytes()))
}

fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("only string keys")
}

/// The fields of an object that `T` has. One of another shape, which is another producer's, has the defaults.
fn read<T: DeserializeOwned + Default>(object: Json<'_>) -> T {
    object.too_large_to_type().is_none().then(|| serde_json::from_str(object.text()).ok()).flatten().unwrap_or_default()
}

fn number(object: Json<'_>, field: &str) -> u64 {
    object.get(field).and_then(|value| value.text().parse().ok()).unwrap_or(0)
}
