//! Nomad's routes for reading a cluster, answered from its recording. The region names the source and the moment.

use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, State};
use axum::http::header::CONTENT_TYPE;

use super::parameters::{NomadParams, Recorded};
use super::{Answer, Routes, blocking, was_read};
use crate::acl::Caller;
use crate::error::{Error, ErrorKind};
use crate::event::source::SourceKind;
use crate::filter::query::ANY;
use crate::http::warned::Warned;
use crate::http::{App, Finite};
use crate::nomad::family;
use crate::nomad::past::{self, Reply, Request, Route};

const ROUTES: [(&str, Route, &str); 19] = [
    ("/v1/jobs", Route::Jobs, "List the jobs"),
    ("/v1/job/{id}", Route::Job, "Read a job"),
    ("/v1/job/{id}/summary", Route::JobSummary, "Count its allocations and children by their status"),
    ("/v1/job/{id}/versions", Route::JobVersions, "List its versions, newest first"),
    ("/v1/job/{id}/allocations", Route::JobAllocations, "List its allocations"),
    ("/v1/job/{id}/evaluations", Route::JobEvaluations, "List its evaluations"),
    ("/v1/job/{id}/deployments", Route::JobDeployments, "List its deployments"),
    ("/v1/job/{id}/deployment", Route::LatestDeployment, "Read its latest deployment"),
    ("/v1/allocations", Route::Allocations, "List the allocations"),
    ("/v1/allocation/{id}", Route::Allocation, "Read an allocation, with the version of its job"),
    ("/v1/nodes", Route::Nodes, "List the nodes"),
    ("/v1/node/{id}", Route::Node, "Read a node"),
    ("/v1/node/{id}/allocations", Route::NodeAllocations, "List its allocations"),
    ("/v1/deployments", Route::Deployments, "List the deployments"),
    ("/v1/deployment/{id}", Route::Deployment, "Read a deployment"),
    ("/v1/deployment/allocations/{id}", Route::DeploymentAllocations, "List its allocations"),
    ("/v1/evaluations", Route::Evaluations, "List the evaluations"),
    ("/v1/evaluation/{id}", Route::Evaluation, "Read an evaluation"),
    ("/v1/evaluation/{id}/allocations", Route::EvaluationAllocations, "List the allocations that it has placed"),
];
/// What `alloc status` and `node status` ask a node for.
const STATISTICS: [&str; 2] = ["/v1/client/stats", "/v1/client/allocation/{id}/stats"];

/// Whether a path is one of these routes, or lies beside them.
pub fn is_recorded(path: &str) -> bool {
    let noun = path.strip_prefix("/v1/").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    ["job", "allocation", "node", "deployment", "evaluation", "client"].contains(&noun.trim_end_matches('s'))
}

pub fn routes(mut routes: Routes) -> Routes {
    for (path, route, summary) in ROUTES {
        let handler = move |app, caller, id, parameters| read(app, caller, id, parameters, route);
        routes = routes.taking::<Recorded>().giving::<serde_json::Value>().get(path, summary, handler);
    }
    STATISTICS
        .into_iter()
        .fold(routes, |routes, path| routes.get(path, "Fails: statistics are not recorded", statistics))
}

async fn read(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    id: Result<RawPathParams, RawPathParamsRejection>,
    NomadParams(Recorded { blocking: wait, region, namespace, prefix, all, diffs }): NomadParams<Recorded>,
    route: Route,
) -> Answer {
    let id = id.map_err(|error| Error::invalid(error.body_text()))?;
    let (region, at) = past::split_region(region.as_deref().unwrap_or_default())?;
    let source = app.log.source_of_region(region).await?;
    let request = Request {
        id: id.iter().next().map(|(_, id)| id.to_owned()).unwrap_or_default(),
        namespace: Some(namespace.unwrap_or_else(|| "default".to_owned())).filter(|name| name != ANY),
        prefix: prefix.unwrap_or_default(),
        all: all.unwrap_or(false),
        diffs: diffs.unwrap_or(false),
    };
    let look = || async {
        let _seat = app.history_seat().await?;
        let asker = app.asker(&caller.refreshed().await?);
        let as_of = asker.at(&source, family::NAME, at, None).await?;
        if !matches!(as_of.source.kind, SourceKind::Nomad | SourceKind::Direct) {
            return Err(Error::invalid(format!("the source {source} is not a Nomad cluster")));
        }
        let Reply { json, index, warnings } = past::answer(&as_of, route, &request).await?;
        Ok(((json, warnings), index))
    };
    let ((json, warnings), index) = blocking(&app, &wait, look).await?;
    was_read(index, (Warned(warnings), Extension(Finite), [(CONTENT_TYPE, "application/json")], json))
}

async fn statistics() -> Answer {
    Err(Error::new(ErrorKind::NotFound, "annals records no live statistics").into())
}
