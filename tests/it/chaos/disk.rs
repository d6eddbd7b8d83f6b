//! A small file system that can really be filled.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::open_temp_dir;

pub struct Disk(TempDir);

impl Disk {
    pub fn mount() -> Self {
        let directory = open_temp_dir();
        as_root(&["mount", "-t", "tmpfs", "-o", "size=1500m", "annals-test"], directory.path());
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The disk is full until the file is dropped. Whoever frees some of it meanwhile gains that.
    pub fn fill(&self) -> std::fs::File {
        let (mut ballast, zeros) = (tempfile::tempfile_in(self.path()).unwrap(), vec![0; 1 << 20]);
        let error = std::iter::repeat_with(|| ballast.write_all(&zeros)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        ballast
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        as_root(&["umount", "--lazy"], self.path());
    }
}

fn as_root(words: &[&str], path: &Path) {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    assert!(command.args(words).arg(path).status().unwrap().success(), "{command:?} failed");
}
