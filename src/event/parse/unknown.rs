//! Keeps track of the keys that are left out of an input's frames, so that each is warned of once.

use crate::error::excerpt;

/// How many such keys of one object, and of one input, are looked at.
pub const MAX_KEYS: usize = 32;

#[derive(Default)]
pub struct UnknownKeys {
    /// Whether a bare event may have some, as one has that a log shipper has passed on.
    pub allowed_in_events: bool,
    seen: Vec<String>,
    /// Those that are yet to be warned of, as a warning shows them.
    fresh: Vec<String>,
    warnings: Vec<String>,
}

impl UnknownKeys {
    /// Notes a key, with the known one that it is close to.
    pub fn add(&mut self, name: &str, meant: Option<&str>) {
        if self.seen.len() >= MAX_KEYS || self.has(name) {
            return;
        }
        self.seen.push(excerpt(name));
        self.fresh.push(excerpt(name) + &meant.map(|meant| format!(" (is it {meant}?)")).unwrap_or_default());
    }

    /// Warns of a key that is not left out, unless it has been warned of.
    pub fn note(&mut self, name: &str, warning: &str) {
        if !self.has(name) {
            self.seen.push(excerpt(name));
            self.warnings.push(warning.to_owned());
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.seen.contains(&excerpt(name))
    }

    /// Makes one warning of the keys that the object on this line was the first to have.
    pub fn end_object(&mut self, line: u64) {
        if !self.fresh.is_empty() {
            let keys = std::mem::take(&mut self.fresh).join(", ");
            self.warnings
                .push(format!("line {line}: unknown keys are left out, from here on: {keys}; put your own in Payload"));
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}

/// Whether a slip of the hand could have made `name` of `known`.
pub fn is_close(name: &str, known: &str) -> bool {
    let slips = if known.len() > 6 { 2 } else { 1 };
    name.len() <= known.len() + slips && strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase()) <= slips
}
