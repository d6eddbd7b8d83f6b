//! What `<`, `<=`, `>` and `>=` compare: numbers exactly, times as times, and other text by its characters.

use std::cmp::Ordering;

use chrono::{DateTime, FixedOffset};

use crate::json::split_exponent;

/// The value that a field is compared with. Its form decides which fields can be, so that a number or a time is
/// never compared as text.
#[derive(Debug)]
pub enum Limit {
    Number(Decimal),
    Time(DateTime<FixedOffset>),
    Text(String),
}

impl Limit {
    pub fn new(text: String) -> Self {
        let time = || DateTime::parse_from_rfc3339(&text).ok().map(Self::Time);
        Decimal::parse(&text).map(Self::Number).or_else(time).unwrap_or(Self::Text(text))
    }

    /// How a string stands to the limit. Returns `None` if the two cannot be compared.
    pub fn order_of_text(&self, text: &str) -> Option<Ordering> {
        match self {
            Self::Number(_) => self.order_of_number(text),
            Self::Time(limit) => Some(DateTime::parse_from_rfc3339(text).ok()?.cmp(limit)),
            Self::Text(limit) => Some(text.cmp(limit)),
        }
    }

    /// The same for a number, as it is written.
    pub fn order_of_number(&self, number: &str) -> Option<Ordering> {
        let Self::Number(limit) = self else { return None };
        Some(Decimal::parse(number)?.compare(limit))
    }
}

/// A number of any length, as 0.`digits` times ten to the power of `exponent`.
#[derive(Debug)]
pub struct Decimal {
    /// How it stands to zero.
    sign: Ordering,
    exponent: i128,
    /// Without zeros at either end.
    digits: String,
}

impl Decimal {
    /// Takes what JSON does, and leading zeros.
    fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = split_exponent(text);
        let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let are_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        if ![whole, fraction, exponent.strip_prefix(['+', '-']).unwrap_or(exponent)].into_iter().all(are_digits) {
            return None;
        }
        let exponent = exponent.parse().unwrap_or(if exponent.starts_with('-') { i128::MIN } else { i128::MAX });
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        let sign = match significant {
            "" => Ordering::Equal,
            _ if mantissa.starts_with('-') => Ordering::Less,
            _ => Ordering::Greater,
        };
        let exponent = exponent.saturating_add(significant.len() as i128 - fraction.len() as i128);
        Some(Self { sign, exponent, digits: significant.trim_end_matches('0').to_owned() })
    }

    fn compare(&self, other: &Self) -> Ordering {
        let by_size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(match self.sign {
            Ordering::Less => by_size.reverse(),
            Ordering::Equal => Ordering::Equal,
            Ordering::Greater => by_size,
        })
    }
}
