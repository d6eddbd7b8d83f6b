//! Which JSON values a column of each type takes. It takes a value only if nothing of it is lost.

use super::spec::{Column, ColumnType};
use crate::event::time;
use crate::json::payload::{Payload, fits_jsonb};
use crate::json::{Json, Kind};

/// A longer value would not fit an entry of an index.
const MAX_INDEXED_BYTES: usize = 2000;
/// Up to here, a double tells every whole number from the next.
const MAX_EXACT_DOUBLE: f64 = (1_u64 << 53) as f64;

/// Like [`convert`], within what the column's index can hold.
pub(super) fn for_column(column: &Column, value: Json<'_>) -> Option<Payload> {
    let fits = |value: &Payload| value.json().as_str().is_none_or(|text| text.len() <= MAX_INDEXED_BYTES);
    convert(column.r#type, value).filter(|value| !column.index || fits(value))
}

/// The value as `json_populate_record` reads it into such a column. Returns `None` if it is of the wrong type.
pub fn convert(to: ColumnType, value: Json<'_>) -> Option<Payload> {
    let text = match (to, value.kind()) {
        (_, Kind::Null) => return Some(Payload::default()),
        (ColumnType::Jsonb, _) => return Some(Payload::from(value).into_jsonb()),
        (ColumnType::Texts, Kind::Array) => {
            let texts = value.elements().map(|element| convert(ColumnType::Text, element));
            return Payload::new(&texts.collect::<Option<Vec<_>>>()?).ok();
        }
        (_, Kind::Array | Kind::Object) => return None,
        _ => value.as_str().unwrap_or(value.text().into()),
    };
    // Producers write money and large ids as strings, so that no reader rounds them.
    let number =
        || text.parse::<Payload>().ok().filter(|it| it.json().kind() == Kind::Number && fits_jsonb(it.as_str()));
    match to {
        ColumnType::Text => Some(Payload::text(&text)),
        ColumnType::Numeric => number(),
        ColumnType::Bigint => Payload::new(&whole(number()?.as_str())?).ok(),
        ColumnType::Integer => Payload::new(&i32::try_from(whole(number()?.as_str())?).ok()?).ok(),
        ColumnType::Double => Payload::new(&number()?.as_str().parse::<f64>().ok().filter(|it| it.is_finite())?).ok(),
        ColumnType::Boolean => Payload::new(&text.parse::<bool>().ok()?).ok(),
        ColumnType::Timestamptz => {
            Some(Payload::text(&time::format(time::parse(&text).ok().or_else(|| time::from_unix(&text))?)))
        }
        ColumnType::Uuid => Payload::new(&text.parse::<uuid::Uuid>().ok()?).ok(),
        ColumnType::Jsonb | ColumnType::Texts => None,
    }
}

/// Data frames write 12 as `12.0`, and some encoders write a large number as `1e+06`.
fn whole(number: &str) -> Option<i64> {
    if !number.contains(['e', 'E']) {
        let (digits, fraction) = number.split_once('.').unwrap_or((number, ""));
        return digits.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'));
    }
    let value: f64 = number.parse().ok()?;
    (value.fract() == 0.0 && (1.0..MAX_EXACT_DOUBLE).contains(&value.abs())).then_some(value as i64)
}

#[cfg(test)]
mod tests {
    use super::ColumnType::*;
    use super::*;

    #[test]
    fn a_column_takes_what_it_can_hold_without_loss() {
        let cases = [
            (Text, r#""a""#, Some(r#""a""#)),
            (Text, "1.50", Some(r#""1.50""#)),
            (Text, "[1]", None),
            (Numeric, r#""12.50""#, Some("12.50")),
            (Numeric, r#""12,50""#, None),
            (Numeric, r#""NaN""#, None),
            (Numeric, "1e131072", None),
            (Numeric, "true", None),
            (Numeric, "null", Some("null")),
            (Bigint, "9007199254740993.0", Some("9007199254740993")),
            (Bigint, "1e+06", Some("1000000")),
            (Bigint, "1e-400", None),
            (Bigint, "1.5", None),
            (Bigint, "9223372036854775808", None),
            (Integer, "2147483648", None),
            (Double, "1e400", None),
            (Boolean, r#""true""#, Some("true")),
            (Boolean, "1", None),
            (Timestamptz, r#""2026-12-25T06:00:00+01:00""#, Some(r#""2026-12-25T05:00:00.000000Z""#)),
            (Timestamptz, "1798174800123", Some(r#""2026-12-25T05:00:00.123000Z""#)),
            (Timestamptz, r#""2026-12-25 05:00""#, None),
            (Timestamptz, r#""now""#, None),
            (Uuid, r#""x""#, None),
            (Texts, r#"["a",1,null]"#, Some(r#"["a","1",null]"#)),
            (Texts, r#"[["a"]]"#, None),
            (Texts, r#""{a}""#, None),
            (Jsonb, r#"{"a":1e131072}"#, Some(r#"{"a":"1e131072"}"#)),
        ];
        for (to, json, expected) in cases {
            let converted = convert(to, json.parse::<Payload>().unwrap().json());
            assert_eq!(converted.as_ref().map(Payload::as_str), expected, "{json} as {to:?}");
        }
    }
}
