//! Times as people type them, and as other programs print them: `2026-12-27 13:04:20`, `2026-12-27T13:04Z`, `13:04`.

use std::sync::LazyLock;

use chrono::{DateTime, Days, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};
use regex::Regex;

use super::zone::Zone;
use crate::error::{Error, Result, excerpt};

/// Longer text is no time, and is not searched.
const MAX_BYTES: usize = 100;
const CLOCK_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];

/// The year comes first, since nothing tells whether 01/02/2026 is in January.
static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?<date>[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2})";
    let clock = r"(?<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)(?:\s*(?<half>[AaPp][Mm])(?-u:\b))?";
    Regex::new(&format!(r"^{date}?(?:(?:^|[Tt_]|,?\s+){clock}\s*(?<zone>[A-Za-z+-].*)?)?$")).expect("it is valid")
});

/// It has a date, a time of day, or both.
pub struct Written {
    date: Option<NaiveDate>,
    clock: Option<NaiveTime>,
    zone: Option<Zone>,
}

impl Written {
    /// Returns `None` for text of another shape, and an error for one of this shape that is no time.
    pub fn read(text: &str) -> Result<Option<Self>> {
        let Some(parts) = (1..=MAX_BYTES).contains(&text.len()).then(|| PARTS.captures(text)).flatten() else {
            return Ok(None);
        };
        let part = |name| parts.name(name).map(|part| part.as_str());
        let date = |text: &str| {
            NaiveDate::parse_from_str(&text.replace(['/', '.'], "-"), "%Y-%m-%d")
                .map_err(|_| Error::invalid(format!("there is no date {}: give year, month and day", excerpt(text))))
        };
        let clock = |text: &str| {
            let text = text.replace(',', ".") + part("half").unwrap_or_default();
            let clock = CLOCK_FORMATS.iter().find_map(|format| NaiveTime::parse_from_str(&text, format).ok());
            clock.ok_or_else(|| Error::invalid(format!("there is no time of day {}", excerpt(&text))))
        };
        Ok(Some(Self {
            date: part("date").map(date).transpose()?,
            clock: part("clock").map(clock).transpose()?,
            zone: part("zone").map(str::parse).transpose()?,
        }))
    }

    pub fn has_date(&self) -> bool {
        self.date.is_some()
    }

    /// The time, if it has all three parts, and so means the same wherever and whenever it is read.
    pub fn absolute(&self) -> Option<DateTime<Utc>> {
        only(self.zone?, self.date?.and_time(self.clock?), DateTime::<Utc>::MAX_UTC).ok()
    }

    /// A date alone is the start of that day, and a time of day alone is its most recent occurrence.
    pub fn resolve(&self, default_zone: Zone, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
        let zone = self.zone.unwrap_or(default_zone);
        let today = zone.show(now).date_naive();
        match (self.date, self.clock) {
            (Some(date), Some(clock)) => only(zone, date.and_time(clock), DateTime::<Utc>::MAX_UTC),
            // In some zones the clocks skip midnight, or show it twice. The earlier offset gives the day's start.
            (date, None) => {
                let midnight = date.unwrap_or(today).and_time(NaiveTime::MIN);
                Ok(zone.times_of(midnight).first().copied().unwrap_or(zone.candidates(midnight)[0]))
            }
            (None, Some(clock)) => {
                let reading = today.and_time(clock);
                let has_passed =
                    zone.times_of(reading).first().map_or(reading <= zone.show(now).naive_local(), |time| *time <= now);
                only(zone, if has_passed { reading } else { reading - Days::new(1) }, now)
            }
        }
    }
}

/// The one time up to `latest` at which the zone's clocks show this reading.
fn only(zone: Zone, reading: NaiveDateTime, latest: DateTime<Utc>) -> Result<DateTime<Utc>> {
    let mut times = zone.times_of(reading);
    times.retain(|time| *time <= latest);
    let cause = match times[..] {
        [time] => return Ok(time),
        [] => "does not occur in that zone, whose clocks are then set forward",
        _ => "occurs twice in that zone, whose clocks are then set back",
    };
    let [one, other] =
        zone.candidates(reading).map(|time| zone.show(time).to_rfc3339_opts(SecondsFormat::AutoSi, true));
    Err(Error::invalid(format!("{reading} {cause}: give {one} or {other}")))
}
