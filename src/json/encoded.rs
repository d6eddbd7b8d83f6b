//! Puts objects and arrays together from values that are JSON already, and whose text must be kept.

/// An object with these members, in this order. Each value must be valid JSON.
pub fn object(members: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> Vec<u8> {
    let mut out = vec![b'{'];
    for (number, (name, value)) in members.into_iter().enumerate() {
        out.extend((number > 0).then_some(b','));
        serde_json::to_writer(&mut out, name.as_ref()).expect("any text is a JSON string");
        out.push(b':');
        out.extend_from_slice(value.as_ref());
    }
    out.push(b'}');
    out
}

/// The same as [`object`], for values that are text.
pub fn object_text<'a>(members: impl IntoIterator<Item = (impl AsRef<str>, &'a str)>) -> String {
    String::from_utf8(object(members)).expect("every part is text")
}

/// An array of these values, each of which must be valid JSON.
pub fn array<'a>(values: impl Iterator<Item = &'a [u8]> + Clone) -> Vec<u8> {
    let mut out = Vec::with_capacity(2 + values.clone().map(|value| value.len() + 1).sum::<usize>());
    out.push(b'[');
    for (number, value) in values.enumerate() {
        out.extend((number > 0).then_some(b','));
        out.extend_from_slice(value);
    }
    out.push(b']');
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_escaped_and_values_are_kept() {
        assert_eq!(object_text([("z\"", "1.50"), ("a", r#""\u0041""#)]), r#"{"z\"":1.50,"a":"\u0041"}"#);
        assert_eq!(array([&b"1e3"[..], b"{}"].into_iter()), b"[1e3,{}]");
        assert_eq!(array(std::iter::empty()), b"[]");
    }
}
