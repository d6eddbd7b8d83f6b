//! The time zone in which a command shows times, and reads those that name none.

use std::str::FromStr;
use std::sync::{LazyLock, OnceLock};

use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeDelta, Utc};
use regex::Regex;

use crate::error::{Error, Result, excerpt};

/// No place is further from UTC.
const MAX_OFFSET_HOURS: i32 = 14;

static CHOSEN: OnceLock<Zone> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub enum Zone {
    Fixed(FixedOffset),
    /// The machine's, or that in `TZ`.
    #[cfg(feature = "server")]
    Local,
    #[cfg(feature = "server")]
    Named(chrono_tz::Tz),
}

impl Zone {
    pub const UTC: Self = Self::Fixed(FixedOffset::east_opt(0).expect("it is in range"));

    /// Makes it the zone of this process. A server never does, so all that it says and reads is in UTC.
    pub fn choose(self) {
        _ = CHOSEN.set(self);
    }

    pub(super) fn chosen() -> Self {
        CHOSEN.get().copied().unwrap_or(Self::UTC)
    }

    /// The time as the zone's clocks show it.
    pub(super) fn show(self, time: DateTime<Utc>) -> DateTime<FixedOffset> {
        match self {
            Self::Fixed(offset) => time.with_timezone(&offset),
            #[cfg(feature = "server")]
            Self::Local => time.with_timezone(&chrono::Local).fixed_offset(),
            #[cfg(feature = "server")]
            Self::Named(zone) => time.with_timezone(&zone).fixed_offset(),
        }
    }

    /// The times that a reading of the clocks would mean under the offsets of the day before and of the day after.
    pub(super) fn candidates(self, reading: NaiveDateTime) -> [DateTime<Utc>; 2] {
        [-1, 1].map(|days| (reading - *self.show(reading.and_utc() + TimeDelta::days(days)).offset()).and_utc())
    }

    /// The times at which the clocks show this reading, in order. There are two where the clocks are set back,
    /// and none where they are set forward.
    pub(super) fn times_of(self, reading: NaiveDateTime) -> Vec<DateTime<Utc>> {
        let mut times = Vec::from(self.candidates(reading));
        times.retain(|time| self.show(*time).naive_local() == reading);
        times.dedup();
        times
    }
}

/// Reads `Z`, `UTC`, an offset, or a name such as `Europe/Berlin`. An abbreviation may stand for several zones.
impl FromStr for Zone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        #[cfg(feature = "server")]
        if text.contains('/')
            && let Some(zone) = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(text))
        {
            return Ok(Self::Named(*zone));
        }
        if ["Z", "UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(text)) {
            return Ok(Self::UTC);
        }
        offset(text).map(Self::Fixed).ok_or_else(|| {
            Error::invalid(format!(
                "a zone must be UTC, an offset such as +01:00 or a name such as Europe/Berlin, not {}",
                excerpt(text)
            ))
        })
    }
}

/// Go writes the zone's abbreviation after the offset.
fn offset(text: &str) -> Option<FixedOffset> {
    static OFFSET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?i:UTC|GMT)?([+-])([0-9]{1,2})(?::?([0-5][0-9]))?(?: [A-Z]+| [+-][0-9]+)?$")
            .expect("it is valid")
    });
    let found = OFFSET.captures(text)?;
    let hours: i32 = found[2].parse().ok().filter(|hours| *hours <= MAX_OFFSET_HOURS)?;
    let minutes: i32 = found.get(3).map_or("0", |minutes| minutes.as_str()).parse().ok()?;
    let seconds = 60 * (60 * hours + minutes);
    FixedOffset::east_opt(if &found[1] == "-" { -seconds } else { seconds })
}
