//! The manifest of one archived file. `docs/reference/format.md` specifies it. The same JSON lies beside
//! the file and in the log's own list, so that a reader can tell what it need not download.

use std::ops::Range;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::api::resource::id::ResourceId;
use crate::error::{Error, Result};
use crate::event::batch::{Batch, Cursor};
use crate::event::hash::Hash;
use crate::filter::{Filter, Mark};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Segment {
    pub format: u32,
    #[serde(rename = "LogID")]
    pub log_id: uuid::Uuid,
    /// The Profile that leads to the file.
    pub profile: ResourceId,
    pub path: String,
    pub bytes: u64,
    pub events: u64,
    /// The batch before its first.
    pub after: Cursor,
    /// Of its last batch.
    pub recorded_at: DateTime<Utc>,
    /// Parquet's row groups, in order: at least one.
    pub groups: Vec<Group>,
    /// All that follows the groups: the Bloom filters and the footer.
    pub tail: Extent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Group {
    pub last: Cursor,
    pub extent: Extent,
    /// The bounds of its batches' times.
    pub earliest: DateTime<Utc>,
    pub latest: DateTime<Utc>,
    pub reached: Vec<Reached>,
}

/// A piece of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    #[serde(rename = "SHA256")]
    pub sha256: Hash,
}

/// The highest index that a group holds of one epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Reached {
    pub source: String,
    pub epoch: u32,
    pub index: u64,
}

impl Segment {
    /// Reads a manifest, and checks what its readers rely on: that positions rise, and pieces lie within the file.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| Error::internal(format!("the manifest is damaged: {cause}"));
        let segment: Self = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        if segment.format != FORMAT {
            return Err(Error::internal(format!("the archive is of format {}: upgrade annals", segment.format)));
        }
        let rises = |(number, group): (usize, &Group)| segment.before(number).position < group.last.position;
        let is_in_range = i64::try_from(segment.last().position).is_ok();
        if segment.groups.is_empty() || !segment.groups.iter().enumerate().all(rises) || !is_in_range {
            return Err(damaged(&"its positions do not rise"));
        }
        let fits = |extent: Extent| extent.offset.checked_add(extent.length).is_some_and(|end| end <= segment.bytes);
        if !segment.groups.iter().map(|group| group.extent).chain([segment.tail]).all(fits) {
            return Err(damaged(&"it names a piece beyond the end of the file"));
        }
        Ok(segment)
    }

    pub fn last(&self) -> Cursor {
        self.groups.last().map_or(self.after, |group| group.last)
    }

    /// The batch before the first of this group.
    pub fn before(&self, group: usize) -> Cursor {
        group.checked_sub(1).map_or(self.after, |previous| self.groups[previous].last)
    }

    pub fn batches_in(&self, group: usize) -> usize {
        (self.groups[group].last.position - self.before(group).position) as usize
    }

    /// The group that holds this position.
    pub fn group_of(&self, position: u64) -> usize {
        self.groups.partition_point(|group| group.last.position < position)
    }
}

impl Extent {
    pub fn of(offset: u64, bytes: &[u8]) -> Self {
        Self { offset, length: bytes.len() as u64, sha256: Hash::of(bytes) }
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.length
    }
}

impl Group {
    /// Returns `None` if there are no batches.
    pub fn of(batches: &[Batch], extent: Extent) -> Option<Self> {
        let mut reached = Vec::<Reached>::new();
        for Batch { source, epoch, index, .. } in batches {
            match reached.iter_mut().find(|it| it.source == *source && it.epoch == *epoch) {
                Some(earlier) => earlier.index = *index,
                None => reached.push(Reached { source: source.clone(), epoch: *epoch, index: *index }),
            }
        }
        let times = || batches.iter().map(|batch| batch.time);
        Some(Self { last: batches.last()?.cursor(), extent, earliest: times().min()?, latest: times().max()?, reached })
    }

    /// Whether it holds a batch of the source at or after `mark`.
    pub fn reaches(&self, source: &str, mark: Mark) -> bool {
        self.reached.iter().any(|it| it.source == source && Mark { epoch: it.epoch, index: it.index } >= mark)
    }

    /// False only if nothing in it can pass.
    pub fn may_match(&self, Filter { source, first, since, until, .. }: &Filter) -> bool {
        source.as_ref().is_none_or(|source| self.reaches(source, first.unwrap_or(Mark { epoch: 0, index: 0 })))
            && since.is_none_or(|since| self.latest >= since)
            && until.is_none_or(|until| self.earliest < until)
    }
}
