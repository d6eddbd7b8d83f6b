//! libpq's file of passwords, whose lines are `host:port:database:user:password`.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::event::decode;

/// The text of the file that is named, or else of `~/.pgpass`. As in libpq, one that cannot be used counts as empty.
pub fn read(named: Option<&str>) -> String {
    let Some(path) = named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass"))) else {
        return String::new();
    };
    read_private(&path).unwrap_or_else(|error| {
        if named.is_some() || path.exists() {
            tracing::warn!("the password file {} is not used: {error}", path.display());
        }
        String::new()
    })
}

fn read_private(path: &Path) -> std::io::Result<String> {
    let file = File::open(path)?;
    if file.metadata()?.permissions().mode() & 0o077 != 0 {
        return Err(std::io::Error::other("others have access to it: give it the mode 0600"));
    }
    decode::read_text(file)
}

/// The password of the first line that matches this host, port, database and user. `*` matches any.
pub fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| matches)
    })
}

/// Splits at the colons that have no backslash before them.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
