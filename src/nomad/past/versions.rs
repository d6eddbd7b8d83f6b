//! The versions of one job, found by going back through its events.

use serde::{Deserialize, Serialize};

use super::diff::{self, Diff};
use super::{read, to_json};
use crate::api::state::Name;
use crate::api::warning::{Warning, WarningCode};
use crate::error::Result;
use crate::history::as_of::{AsOf, check_size};
use crate::history::contents::READERS;
use crate::json::payload::Payload;

/// How far back it goes. Nomad itself keeps six.
const MAX_VERSIONS: usize = 50;

/// A version as its last event up to the moment has it, which says whether it became stable.
pub struct Version {
    pub job: Payload,
    pub numbers: Numbers,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Numbers {
    pub version: u64,
    /// The index at which this version was made.
    pub job_modify_index: u64,
    pub create_index: u64,
}

pub struct Versions<'a> {
    as_of: &'a AsOf,
    name: Name,
    /// Newest first. They go on into any earlier job of that id.
    known: Vec<Version>,
    bytes: usize,
    is_exhausted: bool,
}

impl<'a> Versions<'a> {
    pub fn of(as_of: &'a AsOf, name: Name) -> Self {
        Self { as_of, name, known: Vec::new(), bytes: 0, is_exhausted: false }
    }

    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Reads earlier versions until one passes the test, or there are no more.
    async fn go_back_until(&mut self, is_far_enough: impl Fn(&Numbers) -> bool) -> Result<()> {
        while !self.is_exhausted && self.known.last().is_none_or(|oldest| !is_far_enough(&oldest.numbers)) {
            let index = self.known.last().map_or(u64::MAX, |oldest| oldest.numbers.job_modify_index);
            let earlier = self.as_of.before_index(self.name.clone(), index).await?;
            let earlier = earlier.map(|found| Version { numbers: read(found.object.json()), job: found.object });
            let earlier = earlier.filter(|earlier| earlier.numbers.job_modify_index < index);
            self.is_exhausted = earlier.is_none() || self.known.len() + 1 == MAX_VERSIONS;
            self.bytes += earlier.as_ref().map_or(0, |earlier| earlier.job.as_str().len());
            check_size(self.bytes)?;
            self.known.extend(earlier);
        }
        Ok(())
    }

    /// The version that was current at an index. If that is not recorded, it gives the oldest that is.
    pub async fn at_index(&mut self, index: u64) -> Result<Option<&Version>> {
        let is_made = |numbers: &Numbers| numbers.job_modify_index <= index;
        self.go_back_until(is_made).await?;
        Ok(self.known.iter().find(|version| is_made(&version.numbers)).or(self.known.last()))
    }

    /// The answer of the route `versions`, and a warning if it lacks some.
    pub async fn into_history(mut self, with_diffs: bool) -> Result<(Vec<u8>, Option<Warning>)> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct History<'a> {
            versions: Vec<&'a Payload>,
            diffs: Option<Vec<Diff>>,
        }
        self.go_back_until(|numbers| numbers.version == 0).await?;
        let mut known = self.known;
        let created = known.first().map(|newest| newest.numbers.create_index);
        known.retain(|version| Some(version.numbers.create_index) == created);
        let is_whole = known.first().is_none_or(|newest| newest.numbers.version == known.len() as u64 - 1);
        let message = format!("some versions are not recorded, or are older than the newest {MAX_VERSIONS}");
        let write = move || {
            let diffs = known.windows(2).map(|pair| diff::of_jobs(pair[1].job.json(), pair[0].job.json()));
            let versions = known.iter().map(|version| &version.job).collect();
            Ok(to_json(&History { versions, diffs: with_diffs.then(|| diffs.collect()) }))
        };
        Ok((READERS.run(move |_| write()).await?, (!is_whole).then(|| Warning::new(WarningCode::Truncated, message))))
    }
}
