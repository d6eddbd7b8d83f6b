//! The configuration file as it was read, so that two readings can be compared.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::event::decode;

/// It is empty for a server without one. It has no `Debug`, since it may hold passwords.
#[derive(Clone, Default)]
pub struct ConfigFile(Table);

impl ConfigFile {
    /// Returns the file's settings too.
    pub fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, Self)> {
        let text = decode::read_text(File::open(path)?)?;
        // The error's own text would quote the line, which may hold a password.
        let explain = |error: toml::de::Error| {
            let earlier_lines = text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
            let is_unseen = text.lines().nth(earlier_lines).is_some_and(|line| line.contains('\u{a0}'));
            let hint = if is_unseen { "; the line has a no-break space" } else { "" };
            anyhow!("line {}: {}{hint}", earlier_lines + 1, error.message())
        };
        Ok((toml::from_str(&text).map_err(explain)?, Self(toml::from_str(&text).map_err(explain)?)))
    }

    /// The keys at the top that only one of the two has, or that have other values.
    pub fn changed_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.0.keys().chain(other.0.keys());
        keys.filter(|key| self.0.get(*key) != other.0.get(*key)).map(String::as_str).collect()
    }

    /// The table of this name among `[[kind]]`.
    pub fn table(&self, kind: &str, name: &str) -> Option<&Value> {
        self.0.get(kind)?.as_array()?.iter().find(|table| table.get("name").and_then(Value::as_str) == Some(name))
    }
}
