//! Where Kubernetes's objects hold secrets. `docs/guides/kubernetes.md` lists the paths for users.

use std::sync::LazyLock;

use regex::Regex;

use crate::api::resource::COPYING_ANNOTATIONS;
use crate::api::resource::id::SECRET;
use crate::secrets::SecretPath;

/// [The label](super::RUN_LABEL), as JSON has it.
const MADE_BY_RUN: &str = r#""annals/run":"#;

/// Base64 of gzip, zip or zstd, which hides what it holds; a JWT; a private key; or the fields in which a copy of a
/// manifest has its secrets, as JSON or as YAML.
static COPY_OR_CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x) \A (?:H4sI|UEsDB|KLUv/)
        | eyJ[A-Za-z0-9_-]+ \. eyJ[A-Za-z0-9_-]+ \.
        | PRIVATE\x20KEY-----
        | \b (?:env|httpHeaders) \\* "? \s*:\s* \[ | \b (?:data|stringData) \\* " \s*:\s* \{
        | (?m) ^ [\x20-]* (?:env|httpHeaders|data|stringData): \r?$"#;
    Regex::new(pattern).expect("a valid pattern")
});

pub fn paths() -> Vec<SecretPath> {
    let annotation = |name| SecretPath::new("**.annotations").then_key(name);
    let mut paths = vec![
        SecretPath::new("**.env.*.value").in_first_release(),
        SecretPath::new("data").only_in_topic(SECRET).in_first_release(),
        SecretPath::new("stringData").only_in_topic(SECRET).in_first_release(),
        // Of probes and of lifecycle hooks.
        SecretPath::new("**.httpHeaders.*.value"),
        SecretPath::new("**.mountOptions.*").only_if(is_mount_credential),
        SecretPath::new("**.mountOptions").only_if(is_mount_credential),
        // As custom resources have them.
        SecretPath::new("**.env.*").only_if(|_| true),
        SecretPath::new("**.extraEnv*.*.value"),
        SecretPath::new("**.envVars.*.value"),
        SecretPath::new("**.stringData"),
        SecretPath::new("**.key").only_if(|value| value.contains("PRIVATE KEY-----")),
        SecretPath::new("data").only_in_topic("secret"),
        annotation("*").only_if(|value| COPY_OR_CREDENTIAL.is_match(value)),
        // Blueprints render Secrets into commands.
        SecretPath::new("**.command").only_beside(MADE_BY_RUN),
        SecretPath::new("**.args").only_beside(MADE_BY_RUN),
    ];
    let (released, later) = COPYING_ANNOTATIONS.split_at(2);
    paths.extend(released.iter().map(|name| annotation(name).in_first_release()));
    paths.extend(later.iter().map(|name| annotation(name)));
    paths
}

/// One entry may hold several options, as in `username=me,password=x`.
fn is_mount_credential(options: &str) -> bool {
    let mut names = options.split(',').filter_map(|option| Some(option.split_once('=')?.0.to_ascii_lowercase()));
    names.any(|name| ["pass", "secret", "key", "token"].iter().any(|word| name.contains(word)))
}
