//! The values of Secrets. A stored Secret and its events hold only markers. Each marker names a row
//! of its own, whose private column has the value, encrypted. Those rows stay when the Secret
//! changes, so a reader that lags can still be given each version, until they [expire](super::expiry).

use std::collections::BTreeMap;

use super::Resources;
use crate::acl::rights::Rights;
use crate::api::marker::Marker;
use crate::api::resource::Resource;
use crate::api::resource::id::ResourceId;
use crate::error::{Error, ErrorKind, Result};
use crate::log::objects::{ObjectId, Objects, Operation};
use crate::secrets::{Fingerprint, Vault};

/// Of the rows that hold values.
pub const VALUE_KIND: &str = "SecretValue";

pub fn no_key() -> Error {
    Error::conflict("a Secret's values need the master key, and this server has none: give it --master-key-file")
}

fn place(id: &ResourceId, key: &str) -> String {
    format!("{}/{}/{key}", id.namespace(), id.name())
}

fn row(id: &ResourceId, key: &str, marker: &str) -> ObjectId {
    ObjectId {
        namespace: id.namespace().to_owned(),
        ..ObjectId::new(VALUE_KIND, format!("{}/{key}/{marker}", id.name()))
    }
}

/// Stores a Secret's values again, from their rows among these objects.
pub fn values_among(objects: &Objects, mut secret: Resource) -> Vec<(ObjectId, Operation)> {
    let id = secret.id().clone();
    let put = |(key, marker): (&str, &mut String)| {
        let (row, object) = objects.get_key_value(&row(&id, key, marker))?;
        Some((row.clone(), Operation::Put { value: object.value.clone(), private: object.private.clone() }))
    };
    secret.secrets_mut().filter_map(put).collect()
}

/// Takes the values out of the Secrets of one request.
pub struct Sealer<'a> {
    /// Or why no value can be stored.
    vault: &'a Result<&'a Vault>,
    sealed: BTreeMap<ObjectId, Vec<u8>>,
}

impl<'a> Sealer<'a> {
    pub fn new(vault: &'a Result<&'a Vault>) -> Self {
        Self { vault, sealed: BTreeMap::new() }
    }

    /// A marker that is given stands for the value that the key has, so what was read can be applied.
    pub fn conceal(&mut self, mut given: Resource, before: Option<&Resource>) -> Result<Resource> {
        let id = given.id().clone();
        for (key, value) in given.secrets_mut() {
            let is_current =
                |marker: &str| before.and_then(|it| it.fields.get("data")).is_some_and(|it| it[key] == marker);
            if Marker::parse(value).is_none() {
                let (vault, place) = (self.vault.clone()?, place(&id, key));
                let marker = vault.marker(&place, value);
                if !is_current(&marker) {
                    self.sealed.insert(row(&id, key, &marker), vault.seal(&place, value)?);
                }
                *value = marker;
            } else if !is_current(value) {
                return Err(Error::invalid(format!(
                    "data.{key}: is the marker of another value: read that with --reveal"
                )));
            }
        }
        Ok(given)
    }

    /// Stores those of its values that are new.
    pub fn values_of(&self, resource: &Resource) -> Vec<(ObjectId, Operation)> {
        let put = |(key, marker): (&str, &mut String)| {
            let (row, sealed) = self.sealed.get_key_value(&row(resource.id(), key, marker))?;
            Some((row.clone(), Operation::Put { value: "{}".to_owned(), private: Some(sealed.clone()) }))
        };
        resource.clone().secrets_mut().filter_map(put).collect()
    }
}

impl Resources {
    /// The vault, or why it must not seal. The log's key may have been replaced since this server
    /// started, and the others could not open what it sealed.
    pub(super) async fn sealing_vault(&self) -> Result<Result<&Vault>> {
        let Some(vault) = &self.vault else { return Ok(Err(no_key())) };
        let own = &vault.fingerprint;
        Ok(match self.log.key_fingerprint(Some(Fingerprint(own.0.clone()))).await? {
            Some(known) if known != *own => Err(Error::conflict(format!(
                "this server's master key, {}, is no longer the log's, {}: restart it with that",
                own.id(),
                known.id()
            ))),
            _ => Ok(vault),
        })
    }

    /// Puts a Secret's values in the place of its markers. Other kinds stay as they are.
    pub async fn reveal(&self, rights: &Rights, mut resource: Resource) -> Result<Resource> {
        let id = resource.id().clone();
        if !id.is_secret() {
            return Ok(resource);
        }
        rights.require_secret_reader(id.namespace())?;
        let rows: Vec<_> = resource.secrets_mut().map(|(key, marker)| row(&id, key, marker)).collect();
        let (stored, _) = self.log.objects_named(&rows, usize::MAX).await?.unwrap_or_default();
        // The current version's values never expire, so there a missing row is damage.
        if stored.len() < rows.len()
            && self.get(rights, &id).await?.is_none_or(|now| now.version() != resource.version())
        {
            return Err(Error::new(ErrorKind::NotFound, "the values of this version have expired").about(&id));
        }
        for (key, marker) in resource.secrets_mut() {
            let sealed = stored.get(&row(&id, key, marker)).and_then(|row| row.private.as_deref());
            *marker =
                self.open(&place(&id, key), marker, sealed).map_err(|it| it.about(format!("{id}: data.{key}")))?;
        }
        Ok(resource)
    }

    fn open(&self, place: &str, marker: &str, sealed: Option<&[u8]>) -> Result<String> {
        let vault = self.vault.as_ref().ok_or_else(no_key)?;
        let (own, needed) = (vault.fingerprint.id(), Marker::parse(marker).map_or("", |marker| marker.key_id));
        if own != needed {
            return Err(Error::conflict(format!(
                "is encrypted under the master key {needed}, and this server has {own}: \
                 start a server with that key, or apply the value again"
            )));
        }
        sealed
            .and_then(|sealed| vault.open(place, sealed))
            .ok_or_else(|| Error::internal("the stored value is damaged"))
    }
}
