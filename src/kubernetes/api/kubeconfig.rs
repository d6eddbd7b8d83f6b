//! Reads kubeconfigs as kubectl does. The `kube` crate's own reader is stricter.
//!
//! To kubectl, a field that is null or empty is absent, base64 may be wrapped, and a repeated key has its last value.
//! Nothing that is said of a file quotes it, since it may hold a token.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, NamedExtension};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result, excerpt};
use crate::event::decode;
use crate::event::limits::MIB;

const FILE_BYTES: usize = 16 * MIB;
/// How many contexts an error lists.
const MAX_LISTED: usize = 10;

/// A scalar as it was written, so that a name such as `123` or `no` stays text.
type Text = Option<String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Document {
    current_context: Text,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

/// An item of one of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Text,
    context: Option<Context>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Text,
    user: Text,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cluster {
    server: Text,
    insecure_skip_tls_verify: Option<bool>,
    certificate_authority: Text,
    certificate_authority_data: Text,
    proxy_url: Text,
    tls_server_name: Text,
    disable_compression: Option<bool>,
    /// One of them may be for the login's program.
    #[serde(skip_serializing)]
    extensions: Option<Vec<Extension>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Extension {
    name: Text,
    extension: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct User {
    username: Text,
    password: Text,
    token: Text,
    #[serde(rename = "tokenFile")]
    token_file: Text,
    client_certificate: Text,
    client_certificate_data: Text,
    client_key: Text,
    client_key_data: Text,
    r#as: Text,
    as_uid: Text,
    as_groups: Option<Vec<String>>,
    as_user_extra: Option<BTreeMap<String, Option<Vec<String>>>>,
    auth_provider: Option<AuthProvider>,
    exec: Option<Exec>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct AuthProvider {
    name: Text,
    config: Option<BTreeMap<String, Text>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exec {
    api_version: Text,
    command: Text,
    args: Option<Vec<Text>>,
    env: Option<Vec<BTreeMap<String, Text>>>,
    install_hint: Text,
    interactive_mode: Text,
    provide_cluster_info: Option<bool>,
}

/// `path` is a file, or several between colons, as in `KUBECONFIG`. Of entries with one name, the first counts.
pub fn read(path: &Path, context: Option<&str>) -> Result<kube::Config> {
    let listed = Vec::from_iter(std::env::split_paths(path).filter(|it| it.exists()));
    let files = if path.exists() || listed.is_empty() { vec![path.to_owned()] } else { listed };
    let mut documents = Vec::new();
    for file in files {
        documents.extend(read_file(&file).map_err(|error| error.about(file.display()))?);
    }
    select(&documents, context).map_err(|error| error.about(path.display()))
}

/// Makes each path in the file independent of the file's folder.
fn read_file(path: &Path) -> Result<Vec<Document>> {
    let text = File::open(path).and_then(|file| decode::read_text_within(FILE_BYTES, file));
    let text = text.map_err(|error| Error::invalid(error.to_string()))?;
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let mut documents: Vec<Document> = serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
        let number = error.location().map(|location| location.line());
        let line = number.and_then(|number| text.lines().nth(usize::try_from(number).ok()?.checked_sub(1)?));
        let cause = match line.unwrap_or_default() {
            line if line.starts_with("```") => "remove the lines of ``` around it",
            line if line.trim_start_matches(' ').starts_with('\t') => "indent it with spaces, not tabs",
            _ if text.contains('\u{a0}') => "replace its no-break spaces by plain ones",
            _ => "`kubectl config view` says why",
        };
        Error::invalid(format!("is not a kubeconfig: {cause}")).at_line(number)
    })?;
    let folder = path.parent().map(PathBuf::from).unwrap_or_default();
    let entries = documents.iter_mut().flat_map(|it| it.clusters.iter_mut().chain(&mut it.users).flatten());
    for Entry { cluster, user, .. } in entries {
        let mut paths = Vec::from_iter(cluster.as_mut().map(|it| &mut it.certificate_authority));
        if let Some(User { token_file, client_certificate, client_key, exec, .. }) = user {
            paths.extend([token_file, client_certificate, client_key]);
            // A bare command is looked up in PATH.
            let command = exec.as_mut().map(|it| &mut it.command);
            paths.extend(command.filter(|it| it.as_ref().is_some_and(|command| command.contains('/'))));
        }
        for path in paths.into_iter().flatten().filter(|path| !path.is_empty()) {
            *path = folder.join(&*path).to_string_lossy().into_owned();
        }
    }
    Ok(documents)
}

/// Only the context's own cluster and user must make sense.
fn select(documents: &[Document], context: Option<&str>) -> Result<kube::Config> {
    let contexts = || documents.iter().flat_map(|it| it.contexts.iter().flatten());
    let no_context = |cause: String| {
        let names = Vec::from_iter(contexts().filter_map(|it| it.name.as_deref()).take(MAX_LISTED).map(excerpt));
        Error::invalid(match names.is_empty() {
            true => "has no contexts: give a kubeconfig that kubectl can use".to_owned(),
            false => format!(
                "{cause}: choose among {} with `kubectl config use-context`, or with `context` in the configuration file",
                names.join(", ")
            ),
        })
    };
    let current = documents.iter().filter_map(|it| it.current_context.as_deref()).find(|name| !name.is_empty());
    let name = context.or(current).ok_or_else(|| no_context("has no current-context".to_owned()))?;
    let context = named(contexts(), Some(name)).and_then(|it| it.context.as_ref());
    let context = context.ok_or_else(|| no_context(format!("has no context {}", excerpt(name))))?;

    let cluster = named(documents.iter().flat_map(|it| it.clusters.iter().flatten()), context.cluster.as_deref());
    let mut cluster = cluster.and_then(|it| it.cluster.clone()).ok_or_else(|| {
        let cluster = excerpt(context.cluster.as_deref().unwrap_or_default());
        Error::invalid(format!("has no cluster {cluster}, which the context {} names", excerpt(name)))
    })?;
    let user = named(documents.iter().flat_map(|it| it.users.iter().flatten()), context.user.as_deref());
    let mut user = user.and_then(|it| it.user.clone()).unwrap_or_default();

    let encoded =
        [&mut cluster.certificate_authority_data, &mut user.client_certificate_data, &mut user.client_key_data];
    encoded.into_iter().flatten().for_each(|base64| base64.retain(|c| !c.is_whitespace()));
    user.token = user.token.map(|token| token.trim().to_owned());
    // kubectl takes a bare `host:port` for plain HTTP, as `kubectl proxy` serves it, and sends no login there.
    if let Some(server) = cluster.server.as_mut().filter(|server| !server.is_empty() && !server.contains("://")) {
        server.insert_str(0, "http://");
        user = User::default();
    }
    convert(cluster, &user)
}

fn named<'e>(mut entries: impl Iterator<Item = &'e Entry>, name: Option<&str>) -> Option<&'e Entry> {
    entries.find(|entry| entry.name.as_deref().unwrap_or_default() == name.unwrap_or_default())
}

fn convert(cluster: Cluster, user: &User) -> Result<kube::Config> {
    let mut only = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    });
    drop_empty_fields(&mut only);
    let mut only: Kubeconfig = serde_path_to_error::deserialize(only)
        .map_err(|error| Error::invalid(format!("the context's {} is not valid", error.path())))?;
    let extensions = cluster.extensions.into_iter().flatten();
    let extensions = extensions.filter_map(|it| Some(NamedExtension { name: it.name?, extension: it.extension }));
    if let Some(cluster) = only.clusters.first_mut().and_then(|it| it.cluster.as_mut()) {
        cluster.extensions = Some(extensions.collect());
    }
    kube::Config::try_from(only).map_err(|error| Error::invalid(error.to_string()))
}

/// In a list, null is the empty text. A variable's empty `value` stays, since it overrides the inherited one.
fn drop_empty_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| !value.is_null() && (*value != "" || name == "value"));
            fields.values_mut().for_each(drop_empty_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_fields),
        Value::Null => *value = Value::from(""),
        _ => {}
    }
}
