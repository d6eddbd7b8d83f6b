//! What an action's templates see, under Kanister's names. It holds Secrets' values, so it is never
//! stored, and nothing here has a `Debug`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::Serialize;
use serde_json::{Value, json};

use super::Engine;
use super::kanister::action_set::{ActionSpec, LOG, Output, SOURCE, cluster_of};
use super::kanister::blueprint::{Action, Phase};
use super::kanister::kube_call::PodArgs;
use super::parameters::{ArtifactIn, CredentialIn, Data, KeyPairIn, LocationIn, PhaseIn, ProfileIn, References};
use super::secrets::Secrets;
use super::subject::{Launched, Subject};
use crate::api::resource::Resource;
use crate::api::resource::id::{CONFIG_MAP, ResourceId, SECRET};
use crate::archive::profile::CredentialType;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits::MIB;
use crate::kubernetes::control::{Cluster, Session};
use crate::resources::{Kind, Reference};
use crate::template::{self, Parameters};

/// The Secrets and ConfigMaps of one action. Each counts as often as it is named.
const MAX_DATA_BYTES: usize = 16 * MIB;

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Context {
    time: String,
    options: BTreeMap<String, String>,
    artifacts_in: BTreeMap<String, ArtifactIn>,
    #[serde(flatten)]
    references: References,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<ProfileIn>,
    object: Value,
    /// The object again, under the name of its kind.
    #[serde(flatten)]
    by_kind: BTreeMap<String, Subject>,
    phases: BTreeMap<String, PhaseIn>,
    defer_phase: PhaseIn,
    #[serde(skip)]
    pub target: Target,
    #[serde(skip)]
    data_bytes: usize,
}

/// What a function needs beside its arguments.
#[derive(Clone, Default)]
pub struct Target {
    pub profile: Option<ResourceId>,
    /// If the action's object is one.
    pub source: Option<String>,
    pub cluster: Option<Arc<Cluster>>,
    /// If the action's object is one in the cluster. It has its kind first.
    pub workload: Option<(String, Subject)>,
    /// Those of the ActionSet.
    pub pod_args: PodArgs,
    /// All that the action has read.
    pub secrets: Arc<Secrets>,
}

impl Context {
    /// Reads all that it can, and gives the first error too: a deferred phase may do without the rest.
    pub async fn gather(
        engine: &Engine,
        run: &Resource,
        (spec, action, launched): (&ActionSpec, &Action, Option<&Launched>),
        time: DateTime<Utc>,
    ) -> (Self, Result<()>) {
        let artifacts = spec.artifacts.clone().into_iter();
        let mut context = Self {
            time: time.to_rfc3339_opts(SecondsFormat::Nanos, true),
            options: spec.options.clone(),
            artifacts_in: artifacts
                .map(|(name, it)| (name, ArtifactIn { key_value: it.key_value, kopia_snapshot: it.kopia_snapshot }))
                .collect(),
            ..Self::default()
        };
        let namespace = run.id().namespace();
        context.target.pod_args = spec.pod_args();
        context.target.cluster = match cluster_of(run).map(|name| engine.abilities.cluster(name)).transpose() {
            Ok(cluster) => cluster,
            Err(error) => return (context, Err(error)),
        };
        let object = match launched {
            Some(launched) => context.take_object(launched, &spec.object).await,
            None => context.read_object(engine, namespace, &spec.object).await,
        };
        let mut results = vec![object.map_err(|it| it.about("object"))];
        if let Some(profile) = spec.profile() {
            results.push(context.read_profile(engine, namespace, profile).await);
        }
        for (kind, references) in [(SECRET, &spec.secrets), (CONFIG_MAP, &spec.config_maps)] {
            for (name, reference) in references {
                let data = context.read_data(engine, kind, reference, namespace).await;
                results.push(data.map(|data| context.references.insert(kind, name, data)));
            }
        }
        for (phase, is_deferred) in
            action.phases.iter().map(|it| (it, false)).chain(action.defer_phase.iter().map(|it| (it, true)))
        {
            let references = context.read_references(engine, namespace, phase).await.map_err(|it| it.about(phase));
            results.push(references.map(|references| context.phase(phase, is_deferred).references = references));
        }
        if let Some(name) = action.input_artifact_names.iter().find(|name| !spec.artifacts.contains_key(*name)) {
            let cause = format!("needs the artifact {}: start it from an earlier run, with --from", excerpt(name));
            results.push(Err(Error::invalid(cause)));
        }
        // While the database is away, nothing is known to be missing.
        results.sort_by_key(|result| !result.as_ref().is_err_and(Error::is_retryable));
        (context, results.into_iter().collect())
    }

    /// Dropping the future stops the work.
    pub async fn render(&self, templates: &(impl Serialize + Sync)) -> Result<Value> {
        let templates = serde_json::to_value(templates).expect("only string keys");
        // Such a phase need not wait for others' templates.
        if !templates.to_string().contains("{{") {
            return Ok(templates);
        }
        let parameters = Parameters::new(self)?;
        let rendered = template::run(move |abandoned| parameters.render_until(&templates, abandoned)).await?;
        if rendered.to_string().contains(template::NOT_TEXT) {
            return Err(Error::invalid("a template reads a value that is not text: mount its Secret with podOverride"));
        }
        Ok(rendered)
    }

    pub fn set_output(&mut self, phase: &Phase, is_deferred: bool, output: Output) {
        self.phase(phase, is_deferred).output = output;
    }

    /// The text without any value of a Secret that the action has read.
    pub fn redact(&self, text: &str) -> String {
        self.target.secrets.redact(text)
    }

    fn phase(&mut self, phase: &Phase, is_deferred: bool) -> &mut PhaseIn {
        if is_deferred { &mut self.defer_phase } else { self.phases.entry(phase.name.clone()).or_default() }
    }

    /// Its caller repeats what has failed because the cluster was away.
    fn session(&self) -> Option<Session> {
        self.target.cluster.clone().map(|cluster| Session::new(cluster, "annals", Duration::ZERO))
    }

    async fn take_object(&mut self, launched: &Launched, reference: &Reference) -> Result<()> {
        let named = launched.parameter.clone().map(|kind| (kind, launched.subject.clone()));
        self.target.workload = named.clone().filter(|_| launched.is_workload());
        self.by_kind.extend(named);
        if let Some(session) = self.session() {
            self.object = launched.object(&session, reference, Arc::make_mut(&mut self.target.secrets)).await?;
        }
        Ok(())
    }

    async fn read_object(&mut self, engine: &Engine, namespace: &str, object: &Reference) -> Result<()> {
        let (kind, name, namespace) = if object.is_of(LOG) || *object == Reference::default() {
            let status = engine.log.status().await?;
            self.object = json!(status);
            (LOG.to_owned(), status.log_id, String::new())
        } else if object.is_of(SOURCE) {
            let source = engine.log.sources().await?.into_iter().find(|source| source.name == object.name);
            let missing = || Error::new(ErrorKind::NotFound, format!("there is no source {}", excerpt(&object.name)));
            self.object = json!(source.ok_or_else(missing)?);
            self.target.source = Some(object.name.clone());
            (SOURCE.to_owned(), object.name.clone(), String::new())
        } else {
            let resource = engine.resources.resolve(object, namespace).await?;
            self.data(&resource);
            self.object = resource.to_value();
            let id = resource.id();
            (id.kind().replace("PersistentVolumeClaim", "PVC"), id.name().to_owned(), id.namespace().to_owned())
        };
        if [LOG, SOURCE, "Deployment", "DeploymentConfig", "StatefulSet", "PVC", "Namespace"].contains(&&*kind) {
            self.by_kind.insert(kind, Subject { name, namespace, ..Subject::default() });
        }
        Ok(())
    }

    async fn read_profile(&mut self, engine: &Engine, namespace: &str, reference: &Reference) -> Result<()> {
        let id = self.target.profile.insert(reference.id(Kind::Profile.as_str(), namespace)?);
        let (profile, secret) = engine.profiles.read(id).await?;
        let (place, secret) = (profile.location, secret.map(|secret| self.data(&secret)));
        let (r#type, pair) = profile.credential.map(|it| (it.r#type, it.key_pair)).unzip();
        let value = |key| secret.as_ref().and_then(|it| it.data.get(key).cloned()).unwrap_or_default();
        let pair = pair.flatten().filter(|_| r#type == Some(CredentialType::KeyPair));
        let key_pair =
            pair.as_ref().map(|pair| KeyPairIn { id: value(&pair.id_field), secret: value(&pair.secret_field) });
        self.profile = Some(ProfileIn {
            location: LocationIn {
                r#type: place.r#type,
                bucket: place.bucket,
                endpoint: place.endpoint,
                prefix: place.prefix,
                region: place.region,
            },
            credential: CredentialIn { r#type, secret: secret.filter(|_| key_pair.is_none()), key_pair },
            skip_ssl_verify: profile.skip_ssl_verify,
        });
        Ok(())
    }

    /// A phase's `objects`. They are rendered before any phase has run.
    async fn read_references(&mut self, engine: &Engine, namespace: &str, phase: &Phase) -> Result<References> {
        let objects: BTreeMap<String, Reference> =
            serde_json::from_value(self.render(&phase.objects).await?).expect("rendering keeps the shape");
        let mut references = References::default();
        for (name, reference) in &objects {
            if let Some(kind) = [SECRET, CONFIG_MAP].into_iter().find(|kind| reference.is_of(kind)) {
                // The error would quote what was rendered.
                let is_on_cluster = self.target.cluster.is_some();
                let data =
                    self.read_data(engine, kind, reference, namespace).await.map_err(|error| match error.kind() {
                        ErrorKind::TooLarge => error,
                        _ if is_on_cluster => error.about("objects"),
                        class => Error::new(class, format!("objects: a {kind} does not exist, or cannot be read")),
                    });
                references.insert(kind, name, data?);
            }
        }
        Ok(references)
    }

    async fn read_data(&mut self, engine: &Engine, kind: &str, reference: &Reference, namespace: &str) -> Result<Data> {
        if self.data_bytes <= MAX_DATA_BYTES {
            let data = match self.session() {
                Some(session) => self.read_from_cluster(&session, kind, reference).await?,
                None => self.data(&engine.resources.require(&reference.id(kind, namespace)?).await?),
            };
            self.data_bytes += data.data.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            if self.data_bytes <= MAX_DATA_BYTES {
                return Ok(data);
            }
        }
        Err(Error::too_large(format!("its Secrets and ConfigMaps are past the limit of {} MiB", MAX_DATA_BYTES / MIB)))
    }

    async fn read_from_cluster(&mut self, session: &Session, kind: &str, reference: &Reference) -> Result<Data> {
        let address = session.cluster.core(kind, &reference.namespace)?.object(&reference.name)?;
        if kind == CONFIG_MAP {
            return Ok(session.require::<ConfigMap>(&address).await?.into());
        }
        let data = session.require::<Secret>(&address).await?.into();
        self.note(&data);
        Ok(data)
    }

    /// Also notes a Secret's values.
    fn data(&mut self, resource: &Resource) -> Data {
        let data = Data::from(resource);
        if resource.id().is_secret() {
            self.note(&data);
        }
        data
    }

    /// Notes a Secret's values, for [`redact`](Self::redact).
    fn note(&mut self, secret: &Data) {
        secret.data.values().for_each(|value| Arc::make_mut(&mut self.target.secrets).note(value));
    }
}
