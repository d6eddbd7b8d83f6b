//! `/v1/acl/`

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use utoipa::ToSchema;

use super::parameters::{Blocking, Deferred, NomadParams, Paging};
use super::{Answer, Parsed, Routes, blocking, json, read_body, require_body, was_read, was_written};
use crate::acl::rights::denied;
use crate::acl::{self, Acl, Caller, Issued, Item, Stored};
use crate::api::acl::{AuthMethod, BindingRule, Bootstrap, Login, Policy, Role, Token};
use crate::api::warning::Warning;
use crate::error::{Error, ErrorKind, Result};
use crate::http::error::Failure;
use crate::http::warned::Warned;
use crate::http::{App, access};
use crate::json::payload::Payload;

type Shared = State<Arc<App>>;

/// An object as the API shows it. A list leaves out the longer fields.
#[derive(ToSchema)]
#[serde(rename_all = "PascalCase")]
#[expect(dead_code, reason = "only describes")]
struct Shown<T> {
    #[serde(flatten)]
    value: T,
    create_index: u64,
    modify_index: u64,
    /// The SHA-256 of the stored object, in base64.
    hash: String,
}

/// A token, for its bearer.
#[derive(ToSchema)]
#[expect(dead_code, reason = "only describes")]
struct WithSecret {
    #[serde(flatten)]
    token: Shown<Token>,
    /// Absent if the request named an AccessorID, and so updated a token.
    #[serde(rename = "SecretID")]
    secret_id: Option<String>,
}

pub fn routes(routes: Routes) -> Routes {
    routes
        .giving::<WithSecret>()
        .put::<Bootstrap, _>("/v1/acl/bootstrap", "Issue the first management token", bootstrap)
        .giving::<WithSecret>()
        .put::<Login, _>("/v1/acl/login", "Trade a JWT for a token", login)
        .put::<Login, _>("/v1/acl/oidc/auth-url", "Refused: there is no browser login", browser_flow)
        .put::<Login, _>("/v1/acl/oidc/complete-auth", "Refused: there is no browser login", browser_flow)
        .taking::<Blocking>()
        .taking::<Paging>()
        .listing::<Shown<Policy>>()
        .get("/v1/acl/policies", "List policies", list::<Policy>)
        .taking::<Blocking>()
        .giving::<Shown<Policy>>()
        .get("/v1/acl/policy/{id}", "Read a policy", read_policy)
        .taking::<Blocking>()
        .taking::<Paging>()
        .listing::<Shown<Policy>>()
        .special_get("/v1/acl/policy/self", "List the policies of this request's token")
        .put::<Policy, _>("/v1/acl/policy/{id}", "Create or replace a policy", put_policy)
        .delete("/v1/acl/policy/{id}", "Delete a policy", delete_policy)
        .taking::<Blocking>()
        .taking::<Paging>()
        .listing::<Shown<Token>>()
        .get("/v1/acl/tokens", "List tokens", list::<Token>)
        .giving::<WithSecret>()
        .get("/v1/acl/token/self", "Read the token of this request, with its secret", read_self)
        .taking::<Blocking>()
        .giving::<Shown<Token>>()
        .get("/v1/acl/token/{id}", "Read a token, without its secret", read::<Token>)
        .giving::<WithSecret>()
        .put::<Token, _>("/v1/acl/token", "Issue a token", issue)
        .giving::<Shown<Token>>()
        .put::<Token, _>("/v1/acl/token/{id}", "Update a token", update::<Token>)
        .delete("/v1/acl/token/{id}", "Revoke a token", delete::<Token>)
        .taking::<Blocking>()
        .taking::<Paging>()
        .listing::<Shown<Role>>()
        .get("/v1/acl/roles", "List roles", list::<Role>)
        .taking::<Blocking>()
        .giving::<Shown<Role>>()
        .get("/v1/acl/role/{id}", "Read a role", read::<Role>)
        .taking::<Blocking>()
        .giving::<Shown<Role>>()
        .get("/v1/acl/role/name/{name}", "Read a role by its name", read_role_by_name)
        .giving::<Shown<Role>>()
        .put::<Role, _>("/v1/acl/role", "Create a role", create::<Role>)
        .giving::<Shown<Role>>()
        .put::<Role, _>("/v1/acl/role/{id}", "Update a role", update::<Role>)
        .delete("/v1/acl/role/{id}", "Delete a role", delete::<Role>)
        .taking::<Paging>()
        .listing::<Shown<AuthMethod>>()
        .get("/v1/acl/auth-methods", "List auth methods", list_auth_methods)
        .taking::<Blocking>()
        .giving::<Shown<AuthMethod>>()
        .get("/v1/acl/auth-method/{id}", "Read an auth method", read::<AuthMethod>)
        .giving::<Shown<AuthMethod>>()
        .put::<AuthMethod, _>("/v1/acl/auth-method", "Create an auth method", create::<AuthMethod>)
        .giving::<Shown<AuthMethod>>()
        .put::<AuthMethod, _>("/v1/acl/auth-method/{id}", "Update an auth method", update::<AuthMethod>)
        .delete("/v1/acl/auth-method/{id}", "Delete an auth method, with its binding rules", delete::<AuthMethod>)
        .taking::<Blocking>()
        .taking::<Paging>()
        .listing::<Shown<BindingRule>>()
        .get("/v1/acl/binding-rules", "List binding rules", list::<BindingRule>)
        .taking::<Blocking>()
        .giving::<Shown<BindingRule>>()
        .get("/v1/acl/binding-rule/{id}", "Read a binding rule", read::<BindingRule>)
        .giving::<Shown<BindingRule>>()
        .put::<BindingRule, _>("/v1/acl/binding-rule", "Create a binding rule", create::<BindingRule>)
        .giving::<Shown<BindingRule>>()
        .put::<BindingRule, _>("/v1/acl/binding-rule/{id}", "Update a binding rule", update::<BindingRule>)
        .delete("/v1/acl/binding-rule/{id}", "Delete a binding rule", delete::<BindingRule>)
}

fn enabled(app: &App) -> Result<&Acl> {
    app.acl.as_deref().ok_or_else(|| Error::invalid("ACL support disabled: start the server with --acl"))
}

fn managed<'a>(app: &'a App, caller: &Caller) -> Result<&'a Acl> {
    caller.rights.require_management().and(enabled(app))
}

async fn bootstrap(State(app): Shared, headers: HeaderMap, body: Body) -> Answer {
    let (Bootstrap { bootstrap_secret }, warnings) = read_body(&app, &headers, body).await?.unwrap_or_default();
    issued(enabled(&app)?.bootstrap(&bootstrap_secret, false).await?, Warned(warnings))
}

async fn login(State(app): Shared, headers: HeaderMap, body: Body) -> Answer {
    let acl = enabled(&app)?;
    let (login, warnings) = require_body(&app, &headers, body).await?;
    match acl.login(&login).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            Ok((StatusCode::UNAUTHORIZED, error.to_string()).into_response())
        }
        token => issued(token?, Warned(warnings)),
    }
}

async fn browser_flow() -> Failure {
    acl::no_browser_flow().into()
}

async fn issue(State(app): Shared, Extension(caller): Extension<Caller>, headers: HeaderMap, body: Body) -> Answer {
    let acl = managed(&app, &caller)?;
    let (token, dropped) = require_body::<Token>(&app, &headers, body).await?;
    if !token.accessor_id.is_empty() {
        return stored(put(acl, &caller, (token, dropped)).await?);
    }
    let token = acl.issue(&caller, token).await?;
    let warned = warned(acl, dropped, &token.token).await;
    issued(token, warned)
}

fn issued(Issued { token, secret }: Issued, warned: Warned) -> Answer {
    was_written(
        token.object.modify_index,
        ([("cache-control", "no-store")], warned, json(token.fields_with_secret(None, &secret))),
    )
}

async fn put<T: Item>(acl: &Acl, caller: &Caller, (item, dropped): Parsed<T>) -> Result<(Stored<T>, Warned)> {
    let item = acl.put(caller, item).await?;
    let warned = warned(acl, dropped, &item).await;
    Ok((item, warned))
}

async fn warned<T: Item>(acl: &Acl, dropped: Vec<Warning>, item: &Stored<T>) -> Warned {
    Warned([dropped, item.value.warnings(&*acl.last_known().await)].concat())
}

fn stored<T: Item>((item, warned): (Stored<T>, Warned)) -> Answer {
    was_written(item.object.modify_index, (warned, json(item.fields(None))))
}

async fn create<T: Item>(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let acl = managed(&app, &caller)?;
    stored(put(acl, &caller, require_body::<T>(&app, &headers, body).await?).await?)
}

async fn replace<T: Item>(
    app: &App,
    caller: &Caller,
    id: &str,
    headers: &HeaderMap,
    body: Body,
) -> Result<(Stored<T>, Warned)> {
    let acl = managed(app, caller)?;
    let (item, dropped) = require_body::<T>(app, headers, body).await?;
    if item.id() != id {
        return Err(Error::invalid(format!("ACL {} {} does not match request path", T::NOUN, T::ID_NAME)));
    }
    put(acl, caller, (item, dropped)).await
}

async fn update<T: Item>(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    stored(replace::<T>(&app, &caller, &id, &headers, body).await?)
}

async fn put_policy(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (policy, warned) = replace::<Policy>(&app, &caller, &id, &headers, body).await?;
    was_written(policy.object.modify_index, (warned, ()))
}

async fn delete<T: Item>(State(app): Shared, Extension(caller): Extension<Caller>, Path(id): Path<String>) -> Answer {
    was_written(managed(&app, &caller)?.delete::<T>(&caller, &id).await?.ok_or_else(T::not_deleted)?, ())
}

/// As in Nomad, one that is missing is no error.
async fn delete_policy(State(app): Shared, Extension(caller): Extension<Caller>, Path(id): Path<String>) -> Answer {
    let acl = managed(&app, &caller)?;
    match acl.delete::<Policy>(&caller, &id).await? {
        Some(index) => was_written(index, ()),
        None => was_written(acl.current().await?.index::<Policy>(), ()),
    }
}

async fn read<T: Item>(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    NomadParams(wait): NomadParams<Blocking>,
) -> Answer {
    read_one(&app, &caller, &wait, |state| T::table(state).get(&id).map(|stored| &**stored)).await
}

/// `self` lists the caller's policies, unless the caller may read a policy of that name.
async fn read_policy(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    wait: NomadParams<Blocking>,
    paging: Deferred<Paging>,
) -> Answer {
    if id == "self" {
        let state = enabled(&app)?.current().await?;
        let is_visible = caller.visible::<Policy>(&state)?.is_none_or(|ids| ids.contains("self"));
        let is_policy = is_visible && state.policies.contains_key("self");
        drop(state);
        if !is_policy {
            return list::<Policy>(State(app), Extension(caller), wait, paging).await;
        }
    }
    read::<Policy>(State(app), Extension(caller), Path(id), wait).await
}

async fn read_role_by_name(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    NomadParams(wait): NomadParams<Blocking>,
) -> Answer {
    read_one(&app, &caller, &wait, |state| state.role_named(&name)).await
}

async fn read_one<T: Item>(
    app: &App,
    caller: &Caller,
    wait: &Blocking,
    find: impl Fn(&acl::State) -> Option<&Stored<T>> + Sync,
) -> Answer {
    let look = || async {
        let state = enabled(app)?.current().await?;
        let visible = caller.visible::<T>(&state)?;
        match find(&state) {
            Some(item) if visible.is_none_or(|ids| ids.contains(item.value.id())) => {
                Ok((Some(item.fields(Some(&state))), item.object.modify_index))
            }
            // A client token must not learn which names exist.
            _ => caller.rights_in(&state)?.require_management().map(|()| (None, state.index::<T>())),
        }
    };
    match blocking(app, wait, look).await? {
        (Some(fields), index) => was_read(index, json(fields)),
        (None, index) => was_read(index, Failure::from(T::not_found())),
    }
}

async fn read_self(State(app): Shared, Extension(caller): Extension<Caller>, headers: HeaderMap) -> Answer {
    let state = enabled(&app)?.current().await?;
    let (token, secret) = caller.token(&state).zip(access::secret(&headers)).ok_or_else(denied)?;
    was_read(
        token.object.modify_index,
        ([("cache-control", "no-store")], json(token.fields_with_secret(Some(&state), &secret))),
    )
}

async fn list<T: Item>(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    NomadParams(wait): NomadParams<Blocking>,
    paging: Deferred<Paging>,
) -> Answer {
    let look = || async {
        let state = enabled(&app)?.current().await?;
        // A token that has lost its right while it waited must not seem to see that all is gone.
        let rights = caller.rights_in(&state)?;
        if !T::IS_LISTED_FOR_CLIENTS {
            rights.require_management()?;
        }
        Ok::<_, Error>(state)
    };
    // A state that was held during the wait would have to be copied at the next change.
    if wait.index.is_some() {
        blocking(&app, &wait, || async { Ok(((), look().await?.index::<T>())) }).await?;
    }
    let state = look().await?;
    page::<T>(&state, paging?.0, caller.visible::<T>(&state)?)
}

/// Whoever is to log in must be able to choose a method. Since that is anyone, it never waits.
async fn list_auth_methods(State(app): Shared, paging: Deferred<Paging>) -> Answer {
    page::<AuthMethod>(&*enabled(&app)?.current().await?, paging?.0, None)
}

/// By id. `next_token` is the id at which a page starts. With `visible`, it lists only those.
fn page<T: Item>(
    state: &acl::State,
    Paging { prefix, per_page, next_token }: Paging,
    visible: Option<BTreeSet<&str>>,
) -> Answer {
    let prefix = prefix.unwrap_or_default();
    let start = next_token.unwrap_or_default().max(prefix.clone());
    let per_page = per_page.filter(|count| *count > 0).map_or(usize::MAX, |count| count as usize);
    let table = T::table(state);
    let items: Box<dyn Iterator<Item = _>> = match &visible {
        Some(ids) => Box::new(ids.range(start.as_str()..).filter_map(|id| table.get_key_value(*id))),
        None => Box::new(table.range(start..)),
    };
    let mut items = items.take_while(|(id, _)| id.starts_with(&prefix));
    let stub = |(_, item): (_, &Arc<Stored<T>>)| {
        let mut fields = item.fields(Some(state));
        fields.retain(|name, _| !T::UNLISTED.contains(&name.as_str()));
        fields
    };
    let page: Vec<BTreeMap<String, Payload>> = items.by_ref().take(per_page).map(stub).collect();
    was_read(state.index::<T>(), (items.next().map(|(id, _)| [("x-nomad-nexttoken", id.clone())]), json(page)))
}
