//! Trades a JWT for a token: verify it, map its claims, and apply the method's binding rules.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Serialize;
use uuid::Uuid;

use super::{Acl, Issued, State};
use crate::api::acl::{AuthMethod, CLIENT, JwtConfig, Login, MANAGEMENT, RoleLink, Token};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::{Event, time};
use crate::filter::expression::Expression;
use crate::json::payload::Payload;
use crate::json::{Json, Kind};
use crate::log::objects::Change;

/// Logins stop short of the limit on tokens, so that an operator can still issue one.
const MAX_TOKENS: usize = 9000;

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{\s*value\.([\w-]+)\s*\}").expect("a valid pattern"));

/// What selectors and bind names see of the claims. A claim that is absent is empty.
#[derive(Serialize)]
struct Identity {
    value: BTreeMap<String, String>,
    list: BTreeMap<String, Vec<String>>,
}

pub fn no_browser_flow() -> Error {
    Error::invalid(
        "annals has no browser login, and so no auth method of the type OIDC: use the type JWT with \
         OIDCDiscoveryURL, and log in with a token from the provider",
    )
}

/// Parses a binding rule's selector. Returns `None` for an empty one, which matches all.
pub fn selector(text: &str) -> Result<Option<Expression>> {
    (!text.trim().is_empty()).then(|| Expression::over_payload(text, &["value", "list"])).transpose()
}

pub fn check_bind_name(name: &str) -> Result<()> {
    if VARIABLE.replace_all(name, "").contains("${") {
        return Err(Error::invalid("only ${value.NAME} can be filled in"));
    }
    Ok(())
}

impl Acl {
    /// Refuses the JWT itself as forbidden, and anything else as invalid.
    pub async fn login(&self, Login { auth_method_name: name, login_token }: &Login) -> Result<Issued> {
        if name.is_empty() || login_token.is_empty() {
            return Err(Error::invalid("invalid login request: it needs an AuthMethodName and a LoginToken"));
        }
        let state = self.current().await?;
        let method = state.auth_methods.get(name);
        let method = method.ok_or_else(|| Error::invalid(format!("auth-method {} not found", excerpt(name))))?;
        let config = method.value.config.clone().unwrap_or_default();
        let identity = Identity::of(&config, self.key_sets.verify(&config, login_token).await?.json());
        self.issue_with(None, Uuid::new_v4().to_string(), |state, change| match state.auth_methods.get(name) {
            Some(now) if now.object == method.object => {
                make_room(state, change).and(identity.bind(&method.value, state))
            }
            _ => Err(Error::unavailable("the auth method has just changed: log in again")),
        })
        .await
    }
}

fn make_room(state: &State, change: &mut Change) -> Result<()> {
    if state.tokens.len() >= MAX_TOKENS {
        let (now, events) = (time::now(), change.events.len());
        state
            .tokens
            .iter()
            .filter(|(_, token)| token.is_expired_at(now))
            .for_each(|(id, _)| state.delete::<Token>(change, id));
        if state.tokens.len() - (change.events.len() - events) >= MAX_TOKENS {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("there are {MAX_TOKENS} tokens: log in again when some have expired"),
            ));
        }
    }
    Ok(())
}

impl Identity {
    fn of(config: &JwtConfig, claims: Json<'_>) -> Self {
        let find = |name: &str| match name.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').try_fold(claims, |it, step| it.get(&step.replace("~1", "/").replace("~0", "~")))
            }
            None => claims.get(name),
        };
        let text = |claim: Json<'_>| match claim.kind() {
            Kind::Number | Kind::Bool => Some(claim.text().to_owned()),
            _ => claim.as_str().map(String::from),
        };
        let texts = |claim: Json<'_>| claim.elements().chain([claim]).filter_map(text).collect();
        let (values, lists) = (config.claim_mappings.iter().flatten(), config.list_claim_mappings.iter().flatten());
        Self {
            value: values.map(|(claim, name)| (name.clone(), find(claim).and_then(text).unwrap_or_default())).collect(),
            list: lists.map(|(claim, name)| (name.clone(), find(claim).map(texts).unwrap_or_default())).collect(),
        }
    }

    /// A rule that names a role or policy which does not exist grants nothing.
    fn bind(&self, method: &AuthMethod, state: &State) -> Result<Token> {
        let subject = Event::new("", "", "").with_payload(Payload::new(self)?);
        let (mut is_management, mut policies, mut roles) = (false, Vec::new(), Vec::new());
        for rule in state.binding_rules.values().map(|rule| &rule.value).filter(|rule| rule.auth_method == method.name)
        {
            if selector(&rule.selector)?.map(|selector| selector.matches(&subject)).transpose()? == Some(false) {
                continue;
            }
            let mut is_whole = true;
            let name = VARIABLE.replace_all(&rule.bind_name, |found: &Captures<'_>| {
                let value = self.value.get(&found[1]).cloned().unwrap_or_default();
                is_whole &= !value.is_empty();
                value
            });
            let link = RoleLink { id: String::new(), name: name.into_owned() };
            match rule.bind_type.as_str() {
                MANAGEMENT => is_management = true,
                _ if !is_whole => {}
                "role" if state.role_named(&link.name).is_some() && !roles.contains(&link) => roles.push(link),
                "policy" if state.policies.contains_key(&link.name) && !policies.contains(&link.name) => {
                    policies.push(link.name)
                }
                _ => {}
            }
        }
        let token = Token {
            name: format!("JWT-{}", method.name),
            global: method.token_locality == "global",
            expiration_ttl: method.max_token_ttl,
            ..Token::default()
        };
        match is_management {
            true => Ok(Token { kind: MANAGEMENT.to_owned(), ..token }),
            false if policies.is_empty() && roles.is_empty() => {
                Err(Error::invalid("no role or policy bindings matched"))
            }
            false => Ok(Token { kind: CLIENT.to_owned(), policies: Some(policies), roles: Some(roles), ..token }),
        }
    }
}
