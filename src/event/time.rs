//! Times as the log keeps them: UTC, in whole microseconds, which is all that Postgres stores.

use std::time::Duration;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, SecondsFormat, TimeDelta, Utc};
use serde::Serializer;

use crate::error::{Error, Result, excerpt};

pub fn now() -> DateTime<Utc> {
    let now = Utc::now();
    storable(now).unwrap_or(now)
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

/// The one spelling that frames use and hashes cover.
pub fn format(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// For people, and as Kubernetes writes times.
pub fn seconds(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub fn serialize<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format(*time))
}

/// Reads RFC 3339, or the same with a zone that lacks its colon, as `date +%z` writes it.
pub fn parse(text: &str) -> Result<DateTime<Utc>> {
    let time = DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S%.f%z"));
    time.ok().and_then(|time| storable(time.to_utc())).ok_or_else(|| {
        Error::invalid(format!(
            "must be an RFC 3339 time with its zone, such as 2026-12-25T05:00:00Z, not {}",
            excerpt(text)
        ))
    })
}

/// Reads RFC 3339, a date (its midnight in UTC), or how long before `now`.
pub fn parse_moment(text: &str, now: DateTime<Utc>) -> Result<DateTime<Utc>> {
    // In a URL that nobody escaped, the plus sign of a zone arrives as a space.
    let with_plus = || text.rsplit_once(' ').and_then(|(time, zone)| parse(&format!("{time}+{zone}")).ok());
    let date = || NaiveDate::parse_from_str(text, "%Y-%m-%d").ok().map(|date| date.and_time(NaiveTime::MIN).and_utc());
    let ago = || now.checked_sub_signed(TimeDelta::from_std(parse_duration(text).ok()?).ok()?);
    parse(text).ok().or_else(with_plus).or_else(date).or_else(ago).and_then(storable).ok_or_else(|| {
        Error::invalid(format!(
            "must be a time such as 2026-12-25T05:00:00Z, a date such as 2026-12-25 or an age such as 2h, not {}",
            excerpt(text)
        ))
    })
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
        ] {
            assert_eq!(format(parse_moment(text, now).unwrap()), expected, "{text}");
        }
        for text in ["", "yesterday", "2026-12-25T05:00:00", "12/25/2026", "99999y", "9999-12-31T23:59:59-01:00"] {
            assert!(parse_moment(text, now).is_err(), "{text}");
        }
    }
}
