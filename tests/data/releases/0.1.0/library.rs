//! The public items of annals 0.1.0, in the macros of `tests/it/releases/items.rs`.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use annals::{
    Append, Applied, Applier, Batch, Batches, ChangeKind, Client, ComputedStatus, Description, Effect, Error,
    ErrorKind, Event, Frame, Happening, Hash, IntervalPoller, LogPoller, Moment, Outcome, Payload, Phase, Poller,
    Query, Reading, Receipt, Resource, ResourceId, Result, Revision, SourceKind, SourceState, SourceStatus, Status,
    Synchronizer, SynchronizerManager, topics, types,
};
use chrono::{DateTime, Utc};
use futures_util::stream::{BoxStream, Stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// What every type but `Batches` is.
trait Shared: Debug + Send + Sync + Unpin + 'static {}
impl<T: Debug + Send + Sync + Unpin + 'static> Shared for T {}

/// What a type is that the server sends.
trait Wire: Shared + Serialize + DeserializeOwned + ToSchema {}
impl<T: Shared + Serialize + DeserializeOwned + ToSchema> Wire for T {}

implements! {
    Append: [Shared + Clone + Default];
    Applied: [Wire];
    Applier: [Shared + Clone];
    Batch: [Wire + Clone + Eq];
    Batches: [Debug + Send + Unpin + Stream<Item = Result<Batch>> + 'static];
    ChangeKind: [Shared + Copy + Eq];
    Client: [Shared + Clone];
    ComputedStatus: [Wire + Clone + Eq];
    Description: [Wire];
    Effect: [Wire];
    Error: [Shared + Clone + Eq + std::error::Error + From<sqlx::Error> + From<tokio_postgres::Error>];
    ErrorKind: [Shared + Copy + Eq];
    Event: [Wire + Clone + Eq];
    Frame: [Shared + Clone + Default + Eq + From<Event> + Serialize + ToSchema];
    Happening: [Wire + Clone + Eq + for<'a> sqlx::FromRow<'a, sqlx::postgres::PgRow>];
    Hash: [Wire + Copy + Default + Display + FromStr<Err = Error> + Ord + std::hash::Hash];
    IntervalPoller: [Shared + Copy + Poller];
    LogPoller: [Shared + Copy + Default + Poller];
    Moment: [Shared + Copy + Display + Eq + FromStr<Err = Error>];
    Outcome: [Wire + Copy + Eq];
    Payload: [Shared + Clone + Default + DeserializeOwned + Eq + FromStr<Err = Error> + Serialize];
    Phase: [Wire + Copy + Display + Eq];
    Query: [Shared + Clone + Default + FromStr<Err = Error> + PartialEq];
    Reading: [Shared + Clone + Default + PartialEq];
    Receipt: [Wire + Clone + Default + Eq];
    Resource: [Wire + Clone + FromStr<Err = Error> + PartialEq + TryFrom<Value, Error = Error>];
    ResourceId: [Wire + Clone + Display + Ord + std::hash::Hash];
    Revision: [Shared + Clone + PartialEq];
    SourceKind: [Wire + Copy + Eq];
    SourceState: [Wire + Copy + Default + Eq];
    SourceStatus: [Wire + Clone + Eq];
    Status: [Wire + Clone + Eq];
    Synchronizer: [Shared];
    SynchronizerManager: [Shared + Clone];
    Box<dyn Poller>: [Send + Sync];
}

fields! {
    Applied { results: Vec<Effect>, failure: Option<Error>, position: u64 }
    Batch {
        index: u64,
        events: Vec<Event>,
        position: u64,
        source: String,
        epoch: u32,
        time: DateTime<Utc>,
        recorded_at: DateTime<Utc>,
        system: bool,
        actor: String,
        prev_hash: Hash,
        hash: Hash,
    }
    ComputedStatus { status: Phase, message: String, since: DateTime<Utc> }
    Description { object: Payload, status: ComputedStatus, events: Vec<Happening> }
    Effect { id: ResourceId, outcome: Outcome, resource: Option<Resource> }
    Event {
        topic: String,
        kind: String,
        key: String,
        namespace: String,
        filter_keys: Option<Vec<String>>,
        index: u64,
        payload: Payload,
    }
    Frame {
        index: Option<u64>,
        events: Vec<Event>,
        source: Option<String>,
        epoch: Option<u32>,
        time: Option<DateTime<Utc>>,
        dedupe_key: Option<String>,
    }
    Happening {
        kind: String,
        reason: String,
        message: String,
        reporter: String,
        count: u32,
        first_time: DateTime<Utc>,
        last_time: DateTime<Utc>,
    }
    Reading { position: u64, resource: Option<Resource> }
    Receipt { source: String, index: u64, position: u64, appended: u64, duplicates: u64, replayed: bool }
    Revision { change: ChangeKind, resource: Resource, position: u64, time: DateTime<Utc>, actor: String }
    SourceStatus {
        name: String,
        kind: SourceKind,
        epoch: u32,
        index: u64,
        position: Option<u64>,
        time: Option<DateTime<Utc>>,
        pruned_until: Option<DateTime<Utc>>,
        gaps: u64,
        state: Option<SourceState>,
        address: Option<String>,
        lag_seconds: Option<u64>,
        last_error: Option<String>,
        last_error_at: Option<DateTime<Utc>>,
        warnings: Vec<String>,
    }
    Status {
        version: String,
        healthy: bool,
        log_id: String,
        head: u64,
        oldest: u64,
        floor: u64,
        default_source: String,
        sources: Vec<SourceStatus>,
    }
    IntervalPoller { 0: Duration }
}

variants! {
    ErrorKind { Invalid, TooLarge, Forbidden, NotFound, Conflict, Replaced, Busy, Unavailable, Internal }
    Outcome { Created, Modified, Unchanged, Deleted, Absent }
    Phase { Active, Running, Waiting, Allocating, Blocked, Maintenance, Error, Terminated, Unknown }
    SourceKind { Direct, Nomad, Kubernetes, System, Other }
    SourceState { Connecting, Following, Disconnected, Refused, Stopped, Other }
}

// The variants that have fields.
const _: fn(u64) -> ErrorKind = |oldest| ErrorKind::Pruned { oldest };
const _: fn(u64) -> Moment = Moment::Position;
const _: fn(DateTime<Utc>) -> Moment = Moment::Time;

// The types that are exhaustive, and so cannot grow.
const _: fn(ChangeKind) = |(ChangeKind::Added | ChangeKind::Modified | ChangeKind::Deleted)| ();
const _: fn(Duration) -> IntervalPoller = IntervalPoller;
const _: Reading = Reading { position: 0, resource: None };

// The alias, with its default error and with another.
const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |it| it;
const _: fn(Result<u8, ()>) -> std::result::Result<u8, ()> = |it| it;

/// A user's own poller, which needs only this method.
struct OwnPoller;

impl Poller for OwnPoller {
    fn poll(&self, _: Client, _: ResourceId) -> BoxStream<'static, Result<Reading>> {
        Box::pin(futures_util::stream::empty())
    }
}

const _: &dyn Poller = &OwnPoller;

functions! {
    Append::new(frames: impl IntoIterator<Item = impl Into<Frame>>) -> Append;
    Append::source(it: Append, source: impl Into<String>) -> Append;
    Append::epoch(it: Append, epoch: u32) -> Append;
    Append::cas(it: Append, index: u64) -> Append;
    Append::redact(it: Append) -> Append;
    Append::idempotency_key(it: Append, key: impl Into<String>) -> Append;

    Applier::apply(it: Applier, resource: Resource) -> Applier;
    Applier::delete(it: Applier, id: &ResourceId) -> Applier;
    Applier::delete_unchanged(it: Applier, resource: &Resource) -> Applier;
    Applier::apply_set['a](
        it: Applier,
        current: impl IntoIterator<Item = &'a Resource>,
        desired: impl IntoIterator<Item = Resource>,
    ) -> Applier;
    Applier::no_rollback(it: Applier) -> Applier;
    Applier::dry_run(it: Applier) -> Applier;
    Applier::run(it: &Applier) -> impl Future<Output = Result<Applied>> + Send;

    Batch::is_intact(it: &Batch) -> bool;

    Client::new(address: &str) -> Result<Client>;
    Client::from_env() -> Result<Client>;
    Client::with_ca_file(it: Client, path: impl AsRef<Path>) -> Result<Client>;
    Client::with_token(it: Client, token: &str) -> Result<Client>;
    Client::append(it: &Client, append: &Append) -> impl Future<Output = Result<Receipt>> + Send;
    Client::replay(it: &Client, query: Query) -> Batches;
    Client::tail(it: &Client, query: Query) -> Batches;
    Client::status(it: &Client) -> impl Future<Output = Result<Status>> + Send;
    Client::applier(it: &Client) -> Applier;
    Client::resource(it: &Client, id: &ResourceId) -> impl Future<Output = Result<Option<Resource>>> + Send;
    Client::resource_at(it: &Client, id: &ResourceId, moment: Moment)
        -> impl Future<Output = Result<Option<Resource>>> + Send;
    Client::resources(it: &Client, kind: &str, namespace: &str, labels: &str)
        -> impl Future<Output = Result<Vec<Resource>>> + Send;
    Client::resource_history(it: &Client, id: &ResourceId)
        -> impl Stream<Item = Result<Revision>> + Send + Unpin + use<>;
    Client::describe(it: &Client, id: &ResourceId) -> impl Future<Output = Result<Description>> + Send;
    Client::reveal(it: &Client, resource: Resource) -> impl Future<Output = Result<Resource>> + Send;

    Error::kind(it: &Error) -> ErrorKind;
    Error::line(it: &Error) -> Option<u64>;
    Error::operation(it: &Error) -> Option<usize>;
    Error::is_retryable(it: &Error) -> bool;

    Event::new(topic: impl Into<String>, kind: impl Into<String>, key: impl Into<String>) -> Event;
    Event::with_namespace(it: Event, namespace: impl Into<String>) -> Event;
    Event::with_filter_keys(it: Event, keys: impl IntoIterator<Item = impl Into<String>>) -> Event;
    Event::with_payload(it: Event, payload: Payload) -> Event;

    Frame::new(events: impl IntoIterator<Item = Event>) -> Frame;
    Frame::with_index(it: Frame, index: u64) -> Frame;
    Frame::with_time(it: Frame, time: DateTime<Utc>) -> Frame;

    Hash::as_bytes(it: &Hash) -> &[u8];

    Payload::new(value: &impl Serialize) -> Result<Payload>;
    Payload::as_str(it: &Payload) -> &str;
    Payload::parse['a, T: Deserialize<'a>](it: &'a Payload) -> Result<T>;

    Query::new() -> Query;
    Query::topic(it: Query, topic: &str) -> Query;
    Query::event_type(it: Query, kind: impl Into<String>) -> Query;
    Query::namespace(it: Query, namespace: impl Into<String>) -> Query;
    Query::source(it: Query, source: impl Into<String>) -> Query;
    Query::index(it: Query, index: u64) -> Query;
    Query::epoch(it: Query, epoch: u32) -> Query;
    Query::until_index(it: Query, index: u64) -> Query;
    Query::after(it: Query, position: u64) -> Query;
    Query::after_checked(it: Query, position: u64, hash: Hash) -> Query;
    Query::after_now(it: Query) -> Query;
    Query::since(it: Query, time: DateTime<Utc>) -> Query;
    Query::until(it: Query, time: DateTime<Utc>) -> Query;
    Query::filter(it: Query, expression: &str) -> Result<Query>;

    Reading::fetch(client: &Client, id: &ResourceId) -> impl Future<Output = Result<Reading>> + Send;

    Resource::new(manifest: &impl Serialize) -> Result<Resource>;
    Resource::secret['a](namespace: &str, name: &str, values: impl IntoIterator<Item = (&'a str, impl AsRef<[u8]>)>)
        -> Result<Resource>;
    Resource::id(it: &Resource) -> &ResourceId;
    Resource::api_version(it: &Resource) -> &str;
    Resource::version(it: &Resource) -> Option<&str>;
    Resource::with_version(it: Resource, version: Option<&str>) -> Resource;
    Resource::uid(it: &Resource) -> Option<&str>;
    Resource::label['a](it: &'a Resource, name: &str) -> Option<&'a str>;
    Resource::data(it: &Resource, key: &str) -> Option<Vec<u8>>;
    Resource::parse[T: DeserializeOwned](it: &Resource) -> Result<T>;

    ResourceId::new(kind: &str, namespace: &str, name: &str) -> Result<ResourceId>;
    ResourceId::kind(it: &ResourceId) -> &str;
    ResourceId::namespace(it: &ResourceId) -> &str;
    ResourceId::name(it: &ResourceId) -> &str;

    Synchronizer::with_poller(it: Synchronizer, poller: impl Poller) -> Synchronizer;
    Synchronizer::name(it: &Synchronizer) -> String;
    Synchronizer::on_added(it: &Synchronizer, handler: impl Fn(&Resource) + Send + Sync + 'static);
    Synchronizer::on_modified(it: &Synchronizer, handler: impl Fn(&Resource) + Send + Sync + 'static);
    Synchronizer::on_deleted(it: &Synchronizer, handler: impl Fn(&Resource) + Send + Sync + 'static);
    Synchronizer::errors(it: &Synchronizer) -> impl Stream<Item = Error> + Send + Unpin + use<>;
    Synchronizer::start(it: &Synchronizer) -> impl Future<Output = Result<()>> + Send;
    Synchronizer::get(it: &Synchronizer) -> Option<Resource>;
    Synchronizer::refresh(it: &Synchronizer) -> impl Future<Output = Result<Option<Resource>>> + Send;
    Synchronizer::create(it: &Synchronizer, resource: Resource) -> impl Future<Output = Result<()>> + Send;
    Synchronizer::update(it: &Synchronizer, resource: Resource) -> impl Future<Output = Result<()>> + Send;
    Synchronizer::delete(it: &Synchronizer) -> impl Future<Output = Result<()>> + Send;

    SynchronizerManager::new(client: Client) -> SynchronizerManager;
    SynchronizerManager::secret(it: &SynchronizerManager, namespace: &str, name: &str) -> Result<Synchronizer>;
    SynchronizerManager::resource(it: &SynchronizerManager, id: ResourceId) -> Synchronizer;
}

constants! {
    topics {
        ACL_AUTH_METHOD = b"ACLAuthMethod",
        ACL_BINDING_RULE = b"ACLBindingRule",
        ACL_POLICY = b"ACLPolicy",
        ACL_ROLE = b"ACLRole",
        ACL_TOKEN = b"ACLToken",
        ALLOCATION = b"Allocation",
        CSI_PLUGIN = b"CSIPlugin",
        CSI_VOLUME = b"CSIVolume",
        DEPLOYMENT = b"Deployment",
        EVALUATION = b"Evaluation",
        HOST_VOLUME = b"HostVolume",
        JOB = b"Job",
        NODE = b"Node",
        NODE_POOL = b"NodePool",
        OPERATOR = b"Operator",
        SERVICE = b"Service",
        VARIABLE = b"Variable",
    }
    types {
        ACL_AUTH_METHOD_DELETED = b"ACLAuthMethodDeleted",
        ACL_AUTH_METHOD_UPSERTED = b"ACLAuthMethodUpserted",
        ACL_BINDING_RULE_DELETED = b"ACLBindingRuleDeleted",
        ACL_BINDING_RULE_UPSERTED = b"ACLBindingRuleUpserted",
        ACL_POLICY_DELETED = b"ACLPolicyDeleted",
        ACL_POLICY_UPSERTED = b"ACLPolicyUpserted",
        ACL_ROLE_DELETED = b"ACLRoleDeleted",
        ACL_ROLE_UPSERTED = b"ACLRoleUpserted",
        ACL_TOKEN_DELETED = b"ACLTokenDeleted",
        ACL_TOKEN_UPSERTED = b"ACLTokenUpserted",
        ALLOCATION_CREATED = b"AllocationCreated",
        ALLOCATION_UPDATED = b"AllocationUpdated",
        ALLOCATION_UPDATE_DESIRED_STATUS = b"AllocationUpdateDesiredStatus",
        CSI_VOLUME_CLAIM = b"CSIVolumeClaim",
        CSI_VOLUME_DEREGISTERED = b"CSIVolumeDeregistered",
        CSI_VOLUME_REGISTERED = b"CSIVolumeRegistered",
        DEPLOYMENT_ALLOC_HEALTH = b"DeploymentAllocHealth",
        DEPLOYMENT_PROMOTION = b"DeploymentPromotion",
        DEPLOYMENT_STATUS_UPDATE = b"DeploymentStatusUpdate",
        EVALUATION_UPDATED = b"EvaluationUpdated",
        HOST_VOLUME_DELETED = b"HostVolumeDeleted",
        HOST_VOLUME_REGISTERED = b"HostVolumeRegistered",
        JOB_BATCH_DEREGISTERED = b"JobBatchDeregistered",
        JOB_DEREGISTERED = b"JobDeregistered",
        JOB_REGISTERED = b"JobRegistered",
        NODE_DEREGISTRATION = b"NodeDeregistration",
        NODE_DRAIN = b"NodeDrain",
        NODE_ELIGIBILITY = b"NodeEligibility",
        NODE_POOL_DELETED = b"NodePoolDeleted",
        NODE_POOL_UPSERTED = b"NodePoolUpserted",
        NODE_REGISTRATION = b"NodeRegistration",
        NODE_STREAM_EVENT = b"NodeStreamEvent",
        PLAN_RESULT = b"PlanResult",
        SERVICE_DEREGISTRATION = b"ServiceDeregistration",
        SERVICE_REGISTRATION = b"ServiceRegistration",
        VARIABLE_UPDATED = b"VariableUpdated",
    }
}
