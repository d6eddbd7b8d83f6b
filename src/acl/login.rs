//! Trades a JWT for a token: verify it, map its claims, and apply the method's binding rules.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::binding::{self, Binding, Earned};
use super::{Acl, Issued, State};
use crate::api::acl::{AuthMethod, CLIENT, Login, MANAGEMENT, RoleLink, Token};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::time;
use crate::log::objects::Change;
use crate::work::Workers;

/// Logins stop short of the limit on tokens, so that an operator can still issue one.
const MAX_TOKENS: usize = 9000;

/// Try the binding rules of logins.
static BINDERS: Workers = Workers::new(4);

pub fn no_browser_flow() -> Error {
    Error::invalid(
        "annals has no browser login, and so no auth method of the type OIDC: use the type JWT with \
         OIDCDiscoveryURL, and log in with a token from the provider",
    )
}

impl Acl {
    /// Refuses the JWT itself as forbidden, and anything else as invalid.
    pub async fn login(&self, Login { auth_method_name: name, login_token }: &Login) -> Result<Issued> {
        if name.is_empty() || login_token.is_empty() {
            return Err(Error::invalid("invalid login request: it needs an AuthMethodName and a LoginToken"));
        }
        let method = self.current().await?.auth_methods.get(name).cloned();
        let method = method.ok_or_else(|| Error::invalid(format!("auth-method {} not found", excerpt(name))))?;
        let config = method.value.config.clone().unwrap_or_default();
        let claims = self.key_sets.verify(&config, login_token).await?;

        // The rules are tried before the change begins, so that no revocation waits for them.
        let rules = Vec::from_iter(self.current().await?.binding_rules_of(name).cloned());
        let tried = rules.clone();
        let used = method.clone();
        let earned = BINDERS.run(move |abandoned| binding::bind(&used.value, claims.json(), &tried, abandoned)).await?;

        self.issue_with(None, Uuid::new_v4().to_string(), |state, change| {
            let is_current = state.auth_methods.get(name).is_some_and(|now| now.object == method.object)
                && state.binding_rules_of(name).map(|now| &now.object).eq(rules.iter().map(|rule| &rule.object));
            if !is_current {
                return Err(Error::unavailable("the auth method has just changed: log in again"));
            }
            make_room(state, change).and(token(&method.value, &earned, state))
        })
        .await
    }
}

fn make_room(state: &State, change: &mut Change) -> Result<()> {
    if state.tokens.len() >= MAX_TOKENS {
        let deleted = state.delete_expired_tokens(change, time::now());
        if state.tokens.len() - deleted >= MAX_TOKENS {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("there are {MAX_TOKENS} tokens: log in again when some have expired"),
            ));
        }
    }
    Ok(())
}

/// A binding to a role or policy which does not exist grants nothing.
fn token(method: &AuthMethod, Earned { token_name, bindings }: &Earned, state: &State) -> Result<Token> {
    let token = Token {
        name: token_name.clone(),
        global: method.token_locality == "global",
        expiration_ttl: method.max_token_ttl,
        ..Token::default()
    };
    let mut policies = Vec::new();
    let mut roles = Vec::new();
    let mut seen = BTreeSet::new();
    for Binding { kind, name } in bindings.iter().filter(|binding| seen.insert((&binding.kind, &binding.name))) {
        match kind.as_str() {
            MANAGEMENT => return Ok(Token { kind: MANAGEMENT.to_owned(), ..token }),
            "role" if state.role_named(name).is_some() => {
                roles.push(RoleLink { id: String::new(), name: name.clone() })
            }
            "policy" if state.policies.contains_key(name) => policies.push(name.clone()),
            _ => {}
        }
    }
    if policies.is_empty() && roles.is_empty() {
        return Err(Error::invalid("no role or policy bindings matched"));
    }
    Ok(Token { kind: CLIENT.to_owned(), policies: Some(policies), roles: Some(roles), ..token })
}
