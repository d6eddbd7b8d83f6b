//! Snapshots, damaged on the outside, and on the inside by somebody who then mends the digest.

use std::io::Write;

use super::fuzz;
use super::mutate::mutants;
use crate::archive::snapshot::{Contents, inspect, verify};
use crate::event::chain::Chain;
use crate::{Hash, Result};

/// The smallest, since each case reads all of it.
const SNAPSHOT: &[u8] = include_bytes!("../../tests/data/format-1.snap");
const START_BYTES: usize = 24;
const END_BYTES: usize = 40;

fn open(bytes: &[u8]) -> Result<Contents> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let inspected = inspect(&file, &|_, _| ());
    assert_eq!(verify(&file, &mut Chain::default(), &|_, _| ()).is_ok(), inspected.is_ok());
    inspected
}

#[test]
fn files() {
    fuzz(mutants(&[SNAPSHOT], "\0 \x01 \x02"), |file| {
        assert_eq!(open(&file.0).is_ok(), file.0 == SNAPSHOT);
        file.0 == SNAPSHOT
    });
}

#[test]
fn records() {
    let (whole, records) = (open(SNAPSHOT).unwrap(), zstd::decode_all(SNAPSHOT).unwrap());
    let words = r#"{ } [ ] , " \ null 0 - 9 18446744073709551615 "Batch" "Object" "Projected" \\x é"#;
    fuzz(mutants(&[records], words), |records| {
        let start = [&SNAPSHOT[..START_BYTES], &zstd::encode_all(&*records.0, 1).unwrap()].concat();
        let trailer = &SNAPSHOT[SNAPSHOT.len() - END_BYTES..][..8];
        let Ok(contents) = open(&[&start, trailer, Hash::of(&start).as_bytes()].concat()) else { return false };
        assert_eq!((contents.manifest.hash, contents.events), (whole.manifest.hash, whole.events));
        true
    });
}
