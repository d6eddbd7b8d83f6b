//! Times as the log keeps them: UTC, in whole microseconds, which is all that Postgres stores. And times and
//! durations as people read and write them.

mod written;
mod zone;

use std::time::Duration;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, SecondsFormat, TimeDelta, Utc};
use serde::Serializer;

use self::written::Written;
pub use self::zone::Zone;
use crate::error::{Error, Result, excerpt};

const DAY_SECONDS: u64 = 24 * 3600;
/// Times in UTC as `date -u` prints them in the English locales, and in ISO 8601's basic format.
const UTC_FORMATS: [&str; 5] = [
    "%a %b %e %T UTC %Y",
    "%a %b %e %I:%M:%S %p UTC %Y",
    "%a %e %b %T UTC %Y",
    "%a %e %b %Y %I:%M:%S %p UTC",
    "%Y%m%dT%H%M%SZ",
];

pub fn now() -> DateTime<Utc> {
    let now = Utc::now();
    storable(now).unwrap_or(now)
}

/// Returns `None` if that is before any time that can be stored.
pub fn ago(age: Duration) -> Option<DateTime<Utc>> {
    storable(now().checked_sub_signed(TimeDelta::from_std(age).ok()?)?)
}

/// Whether a time is longer ago than `age`.
pub fn is_older(time: DateTime<Utc>, age: Duration) -> bool {
    ago(age).is_some_and(|limit| time < limit)
}

/// Cuts a time to microseconds, if its year has four digits.
pub fn storable(time: DateTime<Utc>) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(time.timestamp_micros()).filter(|time| (1..=9999).contains(&time.year()))
}

/// Reads a time of Go's, whose zero means "not set".
pub fn parse_go(text: &str) -> Option<DateTime<Utc>> {
    parse(text).ok().filter(|time| time.timestamp() > 0)
}

/// Reads Go's `UnixNano`, in which 0 means "not set".
pub fn from_nanos(nanos: i64) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(nanos / 1000).filter(|_| nanos > 0)
}

/// Reads a Unix time in seconds, milliseconds, microseconds or nanoseconds, with or without a fraction. Its size tells
/// the unit, so it must be from 1990 to 2286. That also keeps out a spreadsheet's count of days, and `20261225`.
pub fn from_unix(text: &str) -> Option<DateTime<Utc>> {
    const SECONDS: std::ops::Range<i128> = 631_152_000..10_000_000_000;
    const NANOS: i128 = 1_000_000_000;

    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let whole = i128::from(whole.parse::<u64>().ok()?);
    let per_second = [1, 1000, 1_000_000, NANOS].into_iter().find(|unit| SECONDS.contains(&(whole / unit)))?;
    let billionths = whole * NANOS + format!("{fraction:0<9.9}").parse::<i128>().ok()?;
    DateTime::from_timestamp_micros(i64::try_from(billionths / per_second / 1000).ok()?)
}

/// The one spelling that frames use and hashes cover.
pub fn format(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// As Kubernetes writes times.
pub fn utc_seconds(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// For people, in the [chosen](Zone::choose) zone.
pub fn seconds(time: DateTime<Utc>) -> String {
    Zone::chosen().show(time).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Like [`seconds`], for events that follow each other closely.
pub fn millis(time: DateTime<Utc>) -> String {
    Zone::chosen().show(time).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The date alone, in the chosen zone.
pub fn date(time: DateTime<Utc>) -> String {
    Zone::chosen().show(time).date_naive().to_string()
}

/// The time of day alone, in the chosen zone.
pub fn clock(time: DateTime<Utc>) -> String {
    Zone::chosen().show(time).format("%H:%M:%S").to_string()
}

/// For people, as in `90d` or `1d 2h 30m`. It has no months or years, whose lengths vary.
pub fn duration(duration: Duration) -> String {
    let days = duration.as_secs() / DAY_SECONDS;
    let rest = duration - Duration::from_secs(days * DAY_SECONDS);
    match days {
        0 => humantime::format_duration(rest).to_string(),
        _ if rest.is_zero() => format!("{days}d"),
        _ => format!("{days}d {}", humantime::format_duration(rest)),
    }
}

pub fn serialize<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format(*time))
}

/// Reads a date with its time of day and its zone, such as RFC 3339's.
pub fn parse(text: &str) -> Result<DateTime<Utc>> {
    let time = DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S%.f%z"));
    let time = time.ok().map(|time| time.to_utc()).or_else(|| Written::read(text).ok()??.absolute());
    time.and_then(storable).ok_or_else(|| {
        Error::invalid(format!(
            "must be an RFC 3339 time with its zone, such as 2026-12-25T05:00:00Z, not {}",
            excerpt(text)
        ))
    })
}

/// Like [`parse`], but the zone and the time of day may be left out, as a spreadsheet does. The default is UTC.
pub fn parse_in_utc(text: &str) -> Result<DateTime<Utc>> {
    parse(text).or_else(|_| {
        let written = Written::read(text)?.filter(Written::has_date);
        let time = written.map(|written| written.resolve(Zone::UTC, DateTime::UNIX_EPOCH)).transpose()?;
        let example = "2026-12-25T05:00:00Z or 2026-12-25 05:00";
        time.and_then(storable)
            .ok_or_else(|| Error::invalid(format!("must be a time such as {example}, not {}", excerpt(text))))
    })
}

/// Reads a date, with or without a time of day. What names no zone is in the chosen one. Other text is `None`.
pub fn read_dated(text: &str) -> Result<Option<DateTime<Utc>>> {
    if let Ok(time) = parse(text) {
        return Ok(Some(time));
    }
    let written = Written::read(text)?.filter(Written::has_date);
    Ok(written.map(|written| written.resolve(Zone::chosen(), DateTime::UNIX_EPOCH)).transpose()?.and_then(storable))
}

/// Reads a time in a format of `strftime`'s. What names no zone is in the chosen one.
pub fn parse_as(text: &str, format: &str) -> Result<DateTime<Utc>> {
    let zoned = DateTime::parse_from_str(text, format).map(|time| time.to_rfc3339());
    let dated = || NaiveDateTime::parse_from_str(text, format).map(|time| time.to_string());
    let written =
        zoned.or_else(|_| dated()).or_else(|_| NaiveDate::parse_from_str(text, format).map(|date| date.to_string()));
    let time = written.ok().map(|written| read_dated(&written)).transpose()?.flatten();
    // `%Y` takes the 26 of 25/12/26 for the year 26.
    time.filter(|time| time.year() >= 1000)
        .ok_or_else(|| Error::invalid(format!("{} is not of the format {}", excerpt(text), excerpt(format))))
}

/// Reads a time, a date, a time of day, or how long before `now`. What names no zone is in the chosen one.
pub fn parse_moment(text: &str, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
    read_moment(text, now)?.ok_or_else(|| {
        Error::invalid(format!(
            "must be a time such as 2026-12-25T05:00:00Z, a date such as 2026-12-25 or an age such as 2h, not {}",
            excerpt(text)
        ))
    })
}

/// Like [`parse_moment`], but text that has none of those forms is `None`.
pub fn read_moment(text: &str, now: DateTime<Utc>) -> Result<Option<DateTime<Utc>>> {
    moment_in(Zone::chosen(), text.trim(), now).map(|time| time.and_then(storable))
}

fn moment_in(zone: Zone, text: &str, now: DateTime<Utc>) -> Result<Option<DateTime<Utc>>> {
    // In a URL that nobody escaped, the plus sign of a zone arrives as a space.
    let with_plus = || {
        let (time, offset) = text.rsplit_once(' ').filter(|(_, offset)| offset.len() >= "0100".len())?;
        parse(&format!("{time}+{offset}")).ok()
    };
    let in_mail = || DateTime::parse_from_rfc2822(text).ok().map(|time| time.to_utc());
    let in_utc = || UTC_FORMATS.iter().find_map(|it| Some(NaiveDateTime::parse_from_str(text, it).ok()?.and_utc()));
    let ago = || {
        let age = parse_duration(text.strip_suffix(" ago").unwrap_or(text)).ok()?;
        now.checked_sub_signed(TimeDelta::from_std(age).ok()?)
    };
    match parse(text).ok().or_else(with_plus).or_else(in_mail).or_else(in_utc).or_else(ago) {
        None if text.eq_ignore_ascii_case("now") => Ok(Some(now)),
        None => Written::read(text)?.map(|written| written.resolve(zone, now)).transpose(),
        time => Ok(time),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .map_err(|_| Error::invalid(format!("must be a duration such as 30s or 1h30m, not {}", excerpt(text))))
}

/// Reads an interval or a time limit.
pub fn parse_setting(text: &str) -> Result<Duration> {
    let duration = Some(parse_duration(text)?).filter(|it| !it.is_zero() && *it <= Duration::from_hours(24));
    duration.ok_or_else(|| Error::invalid("must be longer than zero, and at most 24h"))
}

/// Reads the setting of this name, if it is given.
pub fn setting(name: &str, text: &Option<String>, default: Duration) -> Result<Duration> {
    text.as_deref().map_or(Ok(default), parse_setting).map_err(|error| error.about(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tables_time_needs_a_date_and_no_zone() {
        for text in ["2026/09/21 00:00", "2026-09-21", "2026-09-21 02:00:00+02"] {
            assert_eq!(utc_seconds(parse_in_utc(text).unwrap()), "2026-09-21T00:00:00Z");
        }
        assert!(parse_in_utc("10:01").is_err());
    }

    #[test]
    fn reads_each_kind_of_moment() {
        let now = parse("2026-12-25T06:00:00Z").unwrap();
        for (text, expected) in [
            ("2026-12-25T05:00:00.123456789Z", "2026-12-25T05:00:00.123456Z"),
            ("2026-12-25T05:00:00+02:00", "2026-12-25T03:00:00.000000Z"),
            ("2026-12-25T05:00:00 02:00", "2026-12-25T03:00:00.000000Z"),
            ("2026-12-25T05:00:00.5-0130", "2026-12-25T06:30:00.500000Z"),
            ("2016-12-31T23:59:60Z", "2017-01-01T00:00:00.000000Z"),
            ("2026-12-24", "2026-12-24T00:00:00.000000Z"),
            ("2h", "2026-12-25T04:00:00.000000Z"),
            ("1d1h30m", "2026-12-24T04:30:00.000000Z"),
            ("2 hours ago", "2026-12-25T04:00:00.000000Z"),
            ("now", "2026-12-25T06:00:00.000000Z"),
            ("2026-12-24 13:04:20", "2026-12-24T13:04:20.000000Z"),
            (" 2026-12-24 13:04:20.123\n", "2026-12-24T13:04:20.123000Z"),
            ("2026-12-24\u{a0}13:04:20,5", "2026-12-24T13:04:20.500000Z"),
            ("2026-12-24T13:04:20", "2026-12-24T13:04:20.000000Z"),
            ("2026-12-24T13:04Z", "2026-12-24T13:04:00.000000Z"),
            ("2026-12-24t13:04z", "2026-12-24T13:04:00.000000Z"),
            ("2026-12-24T13:04 01:00", "2026-12-24T12:04:00.000000Z"),
            ("2026-12-24 13:04:20+01", "2026-12-24T12:04:20.000000Z"),
            ("2026-12-24 13:04:20 UTC", "2026-12-24T13:04:20.000000Z"),
            ("2026-12-24 13:04:20.25 +0530 IST", "2026-12-24T07:34:20.250000Z"),
            ("2026/1/2 3:04 pm", "2026-01-02T15:04:00.000000Z"),
            ("Thu, 24 Dec 2026 13:04:20 +0100", "2026-12-24T12:04:20.000000Z"),
            ("Thu Dec 24 13:04:20 UTC 2026", "2026-12-24T13:04:20.000000Z"),
            ("Thu Dec 24 01:04:20 PM UTC 2026", "2026-12-24T13:04:20.000000Z"),
            ("Thu 24 Dec 13:04:20 UTC 2026", "2026-12-24T13:04:20.000000Z"),
            ("20261224T130420Z", "2026-12-24T13:04:20.000000Z"),
            ("5:59", "2026-12-25T05:59:00.000000Z"),
            ("06:00", "2026-12-25T06:00:00.000000Z"),
            ("06:00:01", "2026-12-24T06:00:01.000000Z"),
            ("13:04", "2026-12-24T13:04:00.000000Z"),
            ("22:30-08:00", "2026-12-24T06:30:00.000000Z"),
        ] {
            assert_eq!(format(parse_moment(text, now).unwrap()), expected, "{text}");
        }
        for (text, cause) in [
            ("", "must be a time"),
            ("yesterday", "must be a time"),
            ("12/25/2026", "must be a time"),
            ("99999y", "must be a time"),
            ("9999-12-31T23:59:59-01:00", "must be a time"),
            ("2026-12-24 13:04 10", "must be a time"),
            ("2026-25-12", "there is no date"),
            ("25:00", "there is no time of day"),
            ("13:04 pm", "there is no time of day"),
            ("2026-12-24 13:04 IST", "a zone must be"),
        ] {
            let error = parse_moment(text, now).unwrap_err().to_string();
            assert!(error.starts_with(cause), "{text}: {error}");
        }
    }

    #[test]
    #[cfg(feature = "server")]
    fn a_change_of_the_clocks_is_never_guessed_at() {
        for (zone, now, text, expected) in [
            ("Europe/Berlin", "2026-12-25T06:00Z", "2026-07-01 12:00", "2026-07-01T10:00:00Z"),
            ("Europe/Berlin", "2026-12-25T06:00Z", "2026-07-01 12:00Z", "2026-07-01T12:00:00Z"),
            ("Europe/Berlin", "2026-12-25T06:00Z", "12:00 America/New_York", "2026-12-24T17:00:00Z"),
            ("Europe/Berlin", "2026-12-24T23:30Z", "00:15", "2026-12-24T23:15:00Z"),
            ("Europe/Berlin", "2026-12-25T06:00Z", "2026-10-25 03:00", "2026-10-25T02:00:00Z"),
            ("Europe/Berlin", "2026-12-25T06:00Z", "2026-10-25 02:00", "02:00:00+02:00 or 2026-10-25T02:00:00+01:00"),
            ("Europe/Berlin", "2026-12-25T06:00Z", "2026-03-29 02:30", "does not occur"),
            // The first 02:30 has passed, and the second has not.
            ("Europe/Berlin", "2026-10-25T01:15Z", "02:30", "2026-10-25T00:30:00Z"),
            ("Europe/Berlin", "2026-10-25T01:45Z", "02:30", "occurs twice"),
            ("Europe/Berlin", "2026-03-29T00:45Z", "02:30", "2026-03-28T01:30:00Z"),
            ("Europe/Berlin", "2026-03-29T05:00Z", "02:30", "does not occur"),
            // Havana skips one midnight, and repeats another.
            ("America/Havana", "2026-12-25T06:00Z", "2024-03-10", "2024-03-10T05:00:00Z"),
            ("America/Havana", "2026-12-25T06:00Z", "2024-11-03", "2024-11-03T04:00:00Z"),
        ] {
            let found = moment_in(zone.parse().unwrap(), text, parse(now).unwrap());
            let found = found.map_or_else(|error| error.to_string(), |time| utc_seconds(time.unwrap()));
            assert!(found.contains(expected), "{text} at {now}: {found}");
        }
    }

    #[test]
    fn a_duration_is_printed_in_days_and_reads_back() {
        for text in ["0s", "250ms", "1h 30m", "1d", "90d", "400d 2h 5s"] {
            assert_eq!(duration(parse_duration(text).unwrap()), text);
        }
    }
}
