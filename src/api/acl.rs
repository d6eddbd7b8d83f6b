//! Nomad's ACL objects, as they are sent and stored. Their indexes and `Hash` are added on the way out.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::go::GoDuration;

pub const MANAGEMENT: &str = "management";
pub const CLIENT: &str = "client";

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Policy {
    pub name: String,
    pub description: String,
    /// HCL or JSON.
    pub rules: String,
}

/// Without its secret, of which only a hash is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Token {
    #[serde(rename = "AccessorID")]
    pub accessor_id: String,
    pub name: String,
    /// `client` or `management`.
    #[serde(rename = "Type")]
    pub kind: String,
    pub policies: Option<Vec<String>>,
    pub roles: Option<Vec<RoleLink>>,
    pub global: bool,
    pub create_time: DateTime<Utc>,
    pub expiration_time: Option<DateTime<Utc>>,
    #[serde(rename = "ExpirationTTL", serialize_with = "GoDuration::or_empty")]
    pub expiration_ttl: GoDuration,
}

/// Names a role by either field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct RoleLink {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Role {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub description: String,
    pub policies: Option<Vec<PolicyLink>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct PolicyLink {
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct AuthMethod {
    pub name: String,
    /// `JWT`.
    #[serde(rename = "Type")]
    pub kind: String,
    /// `local` or `global`.
    pub token_locality: String,
    /// The name of its tokens. It may hold `${auth_method_type}`, `${auth_method_name}` and `${value.NAME}`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub token_name_format: String,
    #[serde(rename = "MaxTokenTTL")]
    pub max_token_ttl: GoDuration,
    pub default: bool,
    pub config: Option<JwtConfig>,
    pub create_time: DateTime<Utc>,
    pub modify_time: DateTime<Utc>,
}

/// A field that is not known is refused: a misspelt bound would be no bound.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct JwtConfig {
    #[serde(rename = "JWTValidationPubKeys")]
    pub public_keys: Option<Vec<String>>,
    #[serde(rename = "JWKSURL")]
    pub jwks_url: String,
    #[serde(rename = "JWKSCACert")]
    pub jwks_ca_cert: String,
    #[serde(rename = "OIDCDiscoveryURL")]
    pub discovery_url: String,
    pub discovery_ca_pem: Option<Vec<String>>,
    pub bound_audiences: Option<Vec<String>>,
    pub bound_issuer: Option<Vec<String>>,
    pub signing_algs: Option<Vec<String>>,
    #[serde(serialize_with = "GoDuration::or_empty")]
    pub expiration_leeway: GoDuration,
    #[serde(serialize_with = "GoDuration::or_empty")]
    pub not_before_leeway: GoDuration,
    #[serde(serialize_with = "GoDuration::or_empty")]
    pub clock_skew_leeway: GoDuration,
    /// From a claim's name or JSON pointer to the name that selectors use.
    pub claim_mappings: Option<BTreeMap<String, String>>,
    pub list_claim_mappings: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct BindingRule {
    #[serde(rename = "ID")]
    pub id: String,
    pub description: String,
    pub auth_method: String,
    /// Such as `value.team == "sre" and "a" in list.groups`. Empty for all.
    pub selector: String,
    /// `role`, `policy` or `management`.
    pub bind_type: String,
    /// It may hold `${value.NAME}`.
    pub bind_name: String,
    pub create_time: DateTime<Utc>,
    pub modify_time: DateTime<Utc>,
}

/// It has no `Debug`, since it holds a secret.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Bootstrap {
    /// A UUID. Without it, the server chooses one.
    pub bootstrap_secret: String,
}

/// It has no `Debug`, since it holds a secret.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct Login {
    pub auth_method_name: String,
    /// A JWT.
    pub login_token: String,
}
