//! Damage to the archive, and what a prune leaves behind.

mod classes;
mod damage;
mod leftovers;
#[cfg(target_os = "linux")]
mod pruning;

use std::path::PathBuf;

use crate::support::*;

/// The archive's files with this ending, oldest first.
fn archived(shelved: &Shelved, ending: &str) -> Vec<PathBuf> {
    files_in(&shelved.root()).into_iter().filter(|path| path.extension().is_some_and(|it| it == ending)).collect()
}

fn name_of(path: &std::path::Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Appends this many small events.
async fn fill(server: &Server, count: usize) {
    server.append((0..count).map(event).collect::<String>()).await;
}

/// Runs a command that must end with the status 1, and gives what it says.
async fn fails(server: &Server, arguments: &[&str]) -> String {
    let output = in_time("a command fails", server.command(arguments).output()).await.unwrap();
    assert_eq!(output.status.code(), Some(1), "{arguments:?}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}
