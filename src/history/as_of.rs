//! One source as of one moment, for the APIs that show it to the producer's own tools.

use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};

use super::contents::{Markers, Page, Waiting};
use super::coverage::moment::Answer;
use super::family::Families;
use super::versions::{self, Among};
use super::walk::{Cutoff, LastVersion};
use super::{projection, state};
use crate::api::state::{Found, Moment, Name, Selector};
use crate::api::status::SourceStatus;
use crate::api::warning::Warning;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::event::limits::{self, MIB};
use crate::event::time;
use crate::filter::ReadRights;
use crate::filter::objects::ObjectFilter;
use crate::views::Views;

/// The objects that are read for one answer, unless that is sent as it is read.
pub const ANSWER_BYTES: usize = 32 * MIB;

/// What reads the projections for one caller.
#[derive(Clone)]
pub struct Asker {
    pub views: Views,
    pub families: Families,
    pub rights: Arc<dyn ReadRights>,
}

/// It gives only the objects that existed at the moment, and that the caller may read.
#[derive(Clone)]
pub struct AsOf {
    pub asker: Asker,
    pub source: SourceStatus,
    pub cutoff: Cutoff,
    /// When the moment was. Ages count from it.
    pub time: DateTime<Utc>,
    /// Whether a moment was named. If not, it is the present.
    pub is_past: bool,
    /// The epochs before this one are of a cluster that has been rebuilt.
    first_epoch: i32,
    /// Tells of the first object that was left out because it is erased.
    erased: Arc<OnceLock<Warning>>,
}

impl Asker {
    /// Waits until the family's tables hold the log up to the moment. `seen` is how much of the log an earlier page
    /// of the same answer has seen.
    pub async fn at(self, source: &str, family: &str, at: Option<Moment>, seen: Option<u64>) -> Result<AsOf> {
        let Self { views, families, rights } = &self;
        let found = views.log().sources().await?.into_iter().find(|it| it.name == source && rights.sees_source(source));
        let source = found.ok_or_else(|| {
            let message = format!("there is no source {}: `annals source list` shows them", excerpt(source));
            Error::new(ErrorKind::NotFound, message)
        })?;
        let needed = Vec::from_iter(families.named(family).projection().into_iter().chain([projection::NAME]));
        let position = views.reach(&needed, seen.or(at.and_then(Moment::position))).await?;
        let cutoff = Cutoff { position, time: at.and_then(Moment::time) };
        state::require_kept(views, Some(&source.name), cutoff).await?;
        let time = match at {
            Some(Moment::Position(_)) => views.log().time_at(position).await?,
            _ => cutoff.time,
        };
        let time = time.map_or_else(time::now, |time| time.min(time::now()));
        let first_epoch = state::resets(views.pool(), cutoff).await?.remove(&source.name).unwrap_or(0);
        Ok(AsOf { asker: self, source, cutoff, time, is_past: at.is_some(), first_epoch, erased: Arc::default() })
    }
}

impl AsOf {
    pub fn name(&self, stored_family: &str, topic: &str, namespace: &str, key: &str) -> Name {
        let [topic, namespace, key] = [topic, namespace, key].map(str::to_owned);
        Name::from_stored(self.source.name.clone(), stored_family, topic, namespace, key)
    }

    pub fn may_read(&self, name: &Name) -> bool {
        versions::is_visible(name, &*self.asker.rights)
    }

    /// Whether an object whose last version is this one is to be shown.
    pub fn shows(&self, (name, last): &(Name, LastVersion)) -> bool {
        !last.deleted && last.epoch >= self.first_epoch && self.may_read(name)
    }

    /// The last versions of these objects, in their order.
    pub async fn versions(&self, names: Vec<Name>) -> Result<Waiting> {
        self.versions_among(names, Among::All).await
    }

    async fn versions_among(&self, mut names: Vec<Name>, among: Among) -> Result<Waiting> {
        // No object has a name that Postgres would refuse.
        names.retain(|name| limits::check_name(&name.namespace).and(limits::check_name(&name.key)).is_ok());
        let versions = versions::last_of(self.asker.views.pool(), names, self.cutoff, among).await?;
        Ok(versions.into_iter().filter(|version| self.shows(version)).collect())
    }

    /// Takes a page of the waiting versions, which is at most `most`, and gives the objects that pass the filter.
    pub async fn page(&self, waiting: &mut Waiting, most: usize, filter: &ObjectFilter) -> Result<Vec<Found>> {
        let Asker { views, families, .. } = &self.asker;
        let page = Page::take(views.pool(), waiting, most).await?;
        state::require_kept(views, Some(&self.source.name), self.cutoff).await?;
        let mut objects = page.into_objects(families, filter, Markers::Bare).await?;
        // A cluster's own clients could not read a null.
        let erased = objects.extract_if(.., |found| found.version.erased);
        erased.filter_map(|found| versions::warn_if_erased(&found.version)).for_each(|it| _ = self.erased.set(it));
        Ok(objects)
    }

    /// These objects, in their order. It fails if they take more than [`ANSWER_BYTES`].
    pub async fn objects(&self, names: Vec<Name>) -> Result<Vec<Found>> {
        self.all_pages(self.versions(names).await?).await
    }

    pub async fn object(&self, name: Name) -> Result<Option<Found>> {
        Ok(self.objects(vec![name]).await?.pop())
    }

    /// The object as it last existed before an index of its source, even if it was deleted by the moment.
    pub async fn before_index(&self, name: Name, index: u64) -> Result<Option<Found>> {
        Ok(self.all_pages(self.versions_among(vec![name], Among::AliveBefore(index)).await?).await?.pop())
    }

    async fn all_pages(&self, mut waiting: Waiting) -> Result<Vec<Found>> {
        let (mut objects, mut bytes) = (Vec::new(), 0);
        while !waiting.is_empty() {
            let page = self.page(&mut waiting, usize::MAX, &ObjectFilter::default()).await?;
            bytes += page.iter().map(|found| found.object.as_str().len()).sum::<usize>();
            check_size(bytes)?;
            objects.extend(page);
        }
        Ok(objects)
    }

    /// What is not known of the objects that a selector means, of which these were found.
    pub async fn warnings(&self, selector: &Selector, found: &[Found]) -> Result<Vec<Warning>> {
        let Asker { views, families, rights } = &self.asker;
        let selector = &Selector { source: Some(self.source.name.clone()), ..selector.clone() };
        let found = found.iter().map(|found| &found.version).collect();
        let (cutoff, is_past) = (self.cutoff, self.is_past);
        let warnings =
            Answer { views, families, rights: &**rights, selector, cutoff, is_past, found }.warnings().await?;
        Ok(warnings.into_iter().chain(self.erased.get().cloned()).collect())
    }
}

/// Refuses an answer of so many bytes, if that is past [`ANSWER_BYTES`].
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes <= ANSWER_BYTES {
        return Ok(());
    }
    Err(Error::too_large(format!("the objects are past the limit of {} MiB: ask for fewer", ANSWER_BYTES / MIB)))
}
