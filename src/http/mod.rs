//! The routes. Handlers parse, call the log and render; they hold no SQL.

mod access;
mod admin;
mod admission;
mod alerts;
mod append;
mod audit;
mod audited;
mod body;
mod budget;
mod checkpoints;
mod cloud_events;
mod connections;
mod delivery;
mod erasure;
mod error;
mod guard;
mod incident;
mod kubernetes;
mod observe;
mod openapi;
mod outgoing;
mod page;
mod parameters;
mod resources;
mod retirement;
mod serve;
mod sql;
mod state;
mod status;
mod stream;
mod timeline;
mod ui;
mod unread;
mod views;
mod warned;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::CONNECTION;
use axum::http::{Extensions, HeaderMap, HeaderValue, StatusCode, Version};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::admission::Admission;
use self::budget::Budget;
use self::connections::{Connection, Connections};
pub use self::guard::Hosts;
use self::observe::Observer;
pub use self::serve::serve;
use crate::acl::access_log::AccessLog;
use crate::acl::{Acl, Caller};
use crate::actions::Abilities;
use crate::archive::location::Profiles;
use crate::archive::retention::Retention;
use crate::delivery::Delivery;
use crate::delivery::alerts::Alerts;
use crate::event::limits::{self, MIB};
use crate::history::as_of::Asker;
use crate::history::family::Families;
use crate::leader::recorder as sources;
use crate::leader::supervisor::Supervisor;
use crate::log::Log;
use crate::log::checkpoints::CheckpointSigner;
use crate::log::read::budget::Seats;
use crate::resources::Resources;
use crate::secrets::Redactor;
use crate::views::Views;
use crate::views::sql::Console;

const MAX_SNAPSHOTS: usize = 2;

/// What the routes work with.
pub struct Services {
    pub log: Log,
    pub views: Views,
    pub resources: Arc<Resources>,
    pub profiles: Arc<Profiles>,
    pub checkpoints: Arc<CheckpointSigner>,
    pub delivery: Arc<Delivery>,
    pub alerts: Arc<Alerts>,
    pub abilities: Arc<Abilities>,
    pub retention: Arc<Retention>,
    /// Absent unless reads are logged.
    pub access_log: Option<Arc<AccessLog>>,
    pub hosts: Hosts,
    pub client_timeout: Duration,
    /// Whether `/metrics` needs a token.
    pub protects_metrics: bool,
    /// Absent if there is no login for SQL.
    pub console: Option<Arc<Console>>,
    pub redactor: Arc<Redactor>,
    pub families: Families,
    pub source_metrics: Arc<sources::Metrics>,
    pub supervisor: Arc<Supervisor>,
    /// Absent if access control is off.
    pub acl: Option<Arc<Acl>>,
    /// Where a snapshot is held on its way in or out.
    pub scratch_dir: PathBuf,
}

struct App {
    services: Services,
    /// Snapshots that may yet be taken or restored.
    snapshots: Arc<Semaphore>,
    observer: Observer,
    /// The OpenAPI document, as JSON.
    openapi: Bytes,
    admission: Admission,
    /// For the bodies of appends. While one is parsed, it can take twice its share.
    appends: Budget,
    /// For all other bodies.
    budget: Budget,
    /// Streams and long polls.
    readers: Seats,
    stopping: CancellationToken,
}

impl Deref for App {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl App {
    fn asker(&self, caller: &Caller) -> Asker {
        Asker { views: self.views.clone(), families: self.families.clone(), rights: Arc::new(caller.reader()) }
    }
}

/// Marks an answer that ends by itself. Only those are compressed: a compressor holds data back.
#[derive(Clone, Copy)]
struct Finite;

/// An answer of JSON that is [`Finite`].
fn finite_json(body: impl serde::Serialize) -> Response {
    (Extension(Finite), Json(body)).into_response()
}

fn router(services: Services, connections: &Connections, stopping: CancellationToken) -> Router {
    let (router, openapi) = OpenApiRouter::with_openapi(openapi::base())
        .routes(routes!(append::append, page::page))
        .routes(routes!(audit::send))
        .routes(routes!(stream::stream))
        .routes(routes!(timeline::timeline))
        .routes(routes!(timeline::histogram))
        .routes(routes!(state::state))
        .routes(routes!(state::history))
        .routes(routes!(state::describe))
        .routes(routes!(state::recover))
        .routes(routes!(incident::changes))
        .routes(routes!(incident::problems))
        .routes(routes!(incident::why))
        .routes(routes!(incident::diff))
        .routes(routes!(incident::lanes))
        .routes(routes!(resources::list, resources::apply_one))
        .routes(routes!(resources::get, resources::delete))
        .routes(routes!(resources::apply))
        .routes(routes!(resources::check_profile))
        .routes(routes!(delivery::list))
        .routes(routes!(delivery::get, delivery::set, delivery::delete))
        .routes(routes!(delivery::fetch))
        .routes(routes!(delivery::acknowledge))
        .routes(routes!(delivery::rewind))
        .routes(routes!(delivery::sinks))
        .routes(routes!(delivery::test_sink))
        .routes(routes!(alerts::list))
        .routes(routes!(alerts::test))
        .routes(routes!(erasure::erase, erasure::pending))
        .routes(routes!(checkpoints::list, checkpoints::sign))
        .routes(routes!(sql::sql))
        .routes(routes!(views::list))
        .routes(routes!(views::rebuild, views::cancel_rebuild))
        .routes(routes!(status::sources))
        .routes(routes!(retirement::retire, retirement::reinstate))
        .routes(routes!(status::status))
        .routes(routes!(status::health))
        .routes(routes!(ui::home))
        .routes(routes!(ui::file))
        .routes(routes!(observe::metrics))
        .routes(routes!(openapi::document))
        .merge(admin::routes())
        .merge(kubernetes::routes())
        .split_for_parts();
    let app = Arc::new(App {
        observer: Observer::new(&services, connections),
        admission: Admission::default(),
        appends: Budget::new("appends", limits::REQUEST_BYTES, 16 * MIB),
        budget: Budget::new("requests with a body", limits::APPLY_BYTES, 16 * MIB),
        // Readers never end by themselves, so they must leave some connections to others.
        readers: Seats::new(stream::MAX_READERS.min(connections.max_open / 8 * 7), "open readers"),
        services,
        snapshots: Arc::new(Semaphore::new(MAX_SNAPSHOTS)),
        openapi: openapi::finish(openapi).into(),
        stopping,
    });
    let finite =
        |_: StatusCode, _: Version, _: &HeaderMap, extensions: &Extensions| extensions.get::<Finite>().is_some();
    router
        .route_layer(middleware::from_fn_with_state(app.clone(), admission::admit))
        .fallback(error::no_route)
        .method_not_allowed_fallback(error::wrong_method)
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest).compress_when(finite))
        .layer(middleware::from_fn_with_state(app.clone(), around))
        .with_state(app)
}

/// What every request passes through. It is one layer, since each clones all those inside it for each request.
async fn around(
    State(app): State<Arc<App>>,
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    let rendered = |request| error::render(request, |request| next.run(request));
    let guarded = |request| guard::guard(&app, request, rendered);
    let watched = |request| guarded(request).map(|it| outgoing::watch(it, &connection, app.log.read_budget()));
    let audited = app.access_log.as_ref().map(|log| (log, audited::Asked::of(&request)));
    let mut response = observe::observe(&app, request, |request| unread::discard(request, watched)).await;
    if let Some((log, asked)) = audited
        && let Some((access, start)) = asked.describe(&app, connection.peer, &mut response)
    {
        log.note(access, start);
    }
    // Its buffer has grown for a request that showed no rights, and would stay so.
    if connection.holds_much() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    // The time for the next request starts now.
    drop(connection.start_use());
    response
}

/// Whether an `Accept` header names this media type.
fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let mut values = headers.get_all(axum::http::header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    values.any(|value| value.split([',', ';']).any(|part| part.trim().eq_ignore_ascii_case(media_type)))
}
