//! Who is behind a request.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::rights::{Reader, Rights, denied};
use super::{Acl, Item, State, Stored, secret_hash, state};
use crate::api::acl::Token;
use crate::error::Result;
use crate::event::hash::Hash;
use crate::event::time;
use crate::filter::ReadRights;
use crate::history::family::Families;
use crate::log::read::subscription::Gate;
use crate::log::write::Premise;

#[derive(Clone)]
pub struct Caller {
    /// The token's accessor, or empty without one.
    pub actor: String,
    /// The token's name, which may be empty.
    pub name: String,
    /// As they were when the request arrived.
    pub rights: Arc<Rights>,
    /// Absent if access control is off.
    acl: Option<Arc<Acl>>,
    secret: Option<Hash>,
    families: Families,
    /// The version of the state that gave the rights, if that may have been out of date.
    assumed_version: Option<String>,
}

impl Caller {
    /// Anyone, on a server without access control.
    pub fn unrestricted(families: Families) -> Self {
        let (actor, name) = Default::default();
        Self {
            actor,
            name,
            rights: Arc::new(Rights::Management),
            acl: None,
            secret: None,
            families,
            assumed_version: None,
        }
    }

    /// Refuses a token that is unknown or expired, and no token unless there is an anonymous policy.
    pub async fn identify(acl: &Arc<Acl>, families: Families, secret: Option<&str>) -> Result<Self> {
        Self::in_state(acl, families, secret, &*acl.current().await?)
    }

    /// Like [`identify`](Self::identify), but it asks the database only if a recent state would refuse the append.
    /// The rights hold only on the caller's [premise](Self::premise).
    pub async fn identify_appender(acl: &Arc<Acl>, families: Families, secret: Option<&str>) -> Result<Self> {
        if let Some(state) = acl.recent().await
            && let Some(version) = state.version()
            && let Ok(caller) = Self::in_state(acl, families.clone(), secret, &state)
            && caller.rights.require_appender().is_ok()
        {
            return Ok(Self { assumed_version: Some(version.to_owned()), ..caller });
        }
        Self::identify(acl, families, secret).await
    }

    fn in_state(acl: &Arc<Acl>, families: Families, secret: Option<&str>, state: &State) -> Result<Self> {
        let unknown = Self { acl: Some(acl.clone()), secret: secret.map(secret_hash), ..Self::unrestricted(families) };
        let token = unknown.token(state).map(|token| &token.value);
        let (actor, name) = token.map(|token| (token.accessor_id.clone(), token.name.clone())).unwrap_or_default();
        Ok(Self { actor, name, rights: Arc::new(unknown.rights_in(state)?), ..unknown })
    }

    /// What must be so for its rights to be those on arrival. Returns `None` if they are known to be.
    pub fn premise(&self) -> Option<Premise> {
        self.assumed_version.clone().map(|value| Premise { id: state::version_id(), value })
    }

    pub fn token<'a>(&self, state: &'a State) -> Option<&'a Stored<Token>> {
        state.token_of(self.secret?)
    }

    pub fn rights_in(&self, state: &State) -> Result<Rights> {
        let rights = match (self.secret, self.token(state)) {
            (None, _) => state.anonymous_rights(),
            (Some(_), token) => token.filter(|it| !it.is_expired_at(time::now())).map(|it| state.rights_of(&it.value)),
        };
        rights.ok_or_else(denied)?
    }

    /// The rights as they are now, for an answer that has waited.
    pub async fn current_rights(&self) -> Result<Arc<Rights>> {
        self.rights_as_of(u64::MAX).await
    }

    /// The same caller with those rights.
    pub async fn refreshed(&self) -> Result<Self> {
        Ok(Self { rights: self.current_rights().await?, ..self.clone() })
    }

    /// The rights as they were at this position, or later.
    async fn rights_as_of(&self, position: u64) -> Result<Arc<Rights>> {
        let Some(acl) = &self.acl else { return Ok(self.rights.clone()) };
        self.rights_in(&*acl.as_of(position).await?).map(Arc::new)
    }

    /// What it may read, by the rights that it had when the request arrived.
    pub fn reader(&self) -> Reader {
        Reader { rights: self.rights.clone(), families: self.families.clone() }
    }

    /// The ids of the objects of this kind that it may read: those that its token holds, or `None` for all.
    pub fn visible<'a, T: Item>(&self, state: &'a State) -> Result<Option<BTreeSet<&'a str>>> {
        Ok(match self.rights_in(state)? {
            Rights::Management => None,
            Rights::Auditor(_) | Rights::Policies(_) => {
                Some(self.token(state).map(|token| T::held_by(&token.value, state)).unwrap_or_default())
            }
        })
    }

    /// What a reader of the log must ask before it sends anything. There is none without access control.
    pub fn gate(&self) -> Option<Arc<dyn Gate>> {
        self.acl.as_ref().map(|_| Arc::new(self.clone()) as _)
    }
}

impl Gate for Caller {
    fn rights_at(&self, position: u64) -> BoxFuture<'_, Result<Arc<dyn ReadRights>>> {
        async move {
            let rights = self.rights_as_of(position).await?;
            Ok(Arc::new(Reader { rights, families: self.families.clone() }) as _)
        }
        .boxed()
    }
}
