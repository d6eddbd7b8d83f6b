//! Dedupe keys for the frames that have no index, so that importing them again is harmless.
//!
//! A frame's key stands for all that came before it in the file, and so a copy of the file, or the
//! file after it has grown, gives the same keys. Another file that merely starts alike gives a
//! known key to a different frame, which the server refuses. The keys are then derived anew from
//! that frame too, so that the other file's first frames are not lost as duplicates:
//!
//! ```text
//! X Y      stored
//! X Y Z    X and Y are duplicates, and Z is stored
//! X W      W has Y's key: this is another file, and both X and W are stored
//! ```

use crate::Frame;
use crate::event::hash::{Hash, Hasher};

pub struct Keys {
    start: Hash,
    /// The fingerprint of the frames so far.
    so_far: Option<Hash>,
    /// The fingerprint at which this file last parted from another.
    parting: Hash,
}

/// Where a frame stands in its file: the fingerprints before it and with it.
#[derive(Clone, Copy)]
pub struct Place {
    before: Option<Hash>,
    with: Hash,
}

impl Keys {
    pub fn new(epoch: Option<u32>) -> Self {
        Self { so_far: None, start: Hash::of(&epoch.unwrap_or(0).to_be_bytes()), parting: Hash::default() }
    }

    /// Takes the file's next frame. Returns `None` if the server can know it again without a key.
    pub fn place(&mut self, frame: &Frame) -> Option<Place> {
        if frame.index.is_some() || frame.dedupe_key.is_some() {
            return None;
        }
        let with = frame.fingerprint(self.so_far.unwrap_or(self.start), frame.digest());
        Some(Place { before: self.so_far.replace(with), with })
    }

    pub fn key(&self, place: Place) -> String {
        let mut hasher = Hasher::after(self.parting);
        match place.before {
            Some(before) => hasher.field("after").field(before.as_bytes()),
            // Else every file would part from every other at its first frame.
            None => hasher.field("first").field(place.with.as_bytes()),
        };
        hex::encode(&hasher.finish().as_bytes()[..16])
    }

    /// Takes note of a conflict at this frame. False if new keys were tried for it already.
    pub fn part_at(&mut self, place: Place) -> bool {
        std::mem::replace(&mut self.parting, place.with) != place.with
    }
}
