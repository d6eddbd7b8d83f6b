//! Notices that the archive is missing before a reader or a prune needs it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::location::Profiles;
use super::reader::blame;
use super::segment::require_present;
use crate::error::Result;
use crate::leader::chore::{Chore, periodic};
use crate::log::segment::Segment;

pub const CHORE: &str = "archive";

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Each is a request to the store, which may charge for it.
const FILES_PER_ROUND: usize = 3;

/// Makes the leader's chore that looks for the archived files in turn. It fails for as long as one is missing,
/// has another size, or cannot be reached.
pub fn watch(profiles: Arc<Profiles>) -> Box<dyn Chore> {
    periodic(CHORE, CHECK_INTERVAL, (profiles, 0), |(profiles, checked)| check_next(profiles, checked).boxed())
}

/// `checked` is the last position of the file that was found last.
async fn check_next(profiles: &Profiles, checked: &mut u64) -> Result<()> {
    // The newest shows at once that the store in use has gone, however many files come before it.
    let Some(newest) = profiles.log.last_segments(1).await?.pop() else { return Ok(()) };
    check(profiles, &newest).await?;
    for _ in 0..FILES_PER_ROUND {
        let next = profiles.log.segment_from(*checked + 1).await?;
        let Some(segment) = next.filter(|segment| segment.last() != newest.last()) else {
            *checked = 0;
            break;
        };
        check(profiles, &segment).await?;
        *checked = segment.last().position;
    }
    Ok(())
}

async fn check(profiles: &Profiles, segment: &Segment) -> Result<()> {
    let found = async { require_present(&profiles.open(&segment.profile).await?, segment).await };
    found.await.map(drop).map_err(|error| blame(segment, &error))
}
