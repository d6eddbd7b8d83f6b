//! A form that is the same for values that are equal as JSON, whatever their key order, escapes and spelling of
//! numbers. Digests of it are stored: it must never change.

use std::ops::Range;

use super::{find_quote_or_escape, split_exponent, unescape};

/// Appends the form of valid JSON.
pub fn write(text: &str, out: &mut Vec<u8>) {
    Writer { text, at: 0, out, members: Vec::with_capacity(64) }.value();
}

/// Appends text in canonical form. UTF-8 never holds the byte that ends it.
#[inline(always)]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(0xff);
}

/// Every append passes through it, so it reads bytes, and not [tokens](super::Tokens).
struct Writer<'a> {
    text: &'a str,
    at: usize,
    out: &'a mut Vec<u8>,
    /// Those of the open objects.
    members: Vec<Member>,
}

struct Member {
    /// Its first bytes, which mostly decide its place.
    start: u128,
    /// Where in `out` it lies.
    range: Range<usize>,
}

impl Writer<'_> {
    /// Writes the next key or value. Returns false if a bracket closes first.
    #[inline(always)]
    fn value(&mut self) -> bool {
        let bytes = self.text.as_bytes();
        while let Some(b',' | b':' | ..=b' ') = bytes.get(self.at) {
            self.at += 1;
        }
        let start = self.at;
        self.at += 1;
        match bytes.get(start) {
            None | Some(b']' | b'}') => return false,
            Some(b'"') => self.string(start),
            Some(b'[') => self.array(),
            Some(b'{') => self.object(),
            Some(word @ (b't' | b'f' | b'n')) => {
                self.at = start + if *word == b'f' { "false".len() } else { "true".len() };
                self.out.push(*word);
            }
            Some(_) => {
                while let Some(b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') = bytes.get(self.at) {
                    self.at += 1;
                }
                write_number(&self.text[start..self.at], self.out);
            }
        }
        true
    }

    #[inline(always)]
    fn string(&mut self, start: usize) {
        let bytes = self.text.as_bytes();
        let next_mark = |from: usize| from + find_quote_or_escape(&bytes[from..]).expect("a string is closed");
        let mut end = next_mark(start + 1);
        if bytes[end] == b'"' {
            write_string(&bytes[start + 1..end], self.out);
        } else {
            while bytes[end] == b'\\' {
                end = next_mark(end + 2);
            }
            write_string(&unescape(&self.text[start..=end]), self.out);
        }
        self.at = end + 1;
    }

    fn array(&mut self) {
        self.out.push(b'[');
        while self.value() {}
        self.out.push(b']');
    }

    fn object(&mut self) {
        self.out.push(b'{');
        let (start, outer) = (self.out.len(), self.members.len());
        let mut end = start;
        while self.value() && self.value() {
            let range = std::mem::replace(&mut end, self.out.len())..end;
            self.members.push(Member { start: first_bytes(&self.out[range.clone()]), range });
        }
        let (members, out) = (&mut self.members[outer..], &mut *self.out);
        members.sort_unstable_by(|a, b| {
            a.start.cmp(&b.start).then_with(|| out[a.range.clone()].cmp(&out[b.range.clone()]))
        });
        if !members.is_sorted_by_key(|member| member.range.start) {
            members.iter().for_each(|member| out.extend_from_within(member.range.clone()));
            out.drain(start..end);
        }
        self.members.truncate(outer);
        self.out.push(b'}');
    }
}

/// A number that sorts as the text's first bytes do.
#[inline(always)]
fn first_bytes(text: &[u8]) -> u128 {
    match text.first_chunk() {
        Some(first) => u128::from_be_bytes(*first),
        None => text.iter().fold(0, |number, byte| number << 8 | u128::from(*byte)) << (8 * (16 - text.len())),
    }
}

/// Appends a number as its significant digits and a power of ten, so that 1.50 equals 15e-1.
fn write_number(token: &str, out: &mut Vec<u8>) {
    out.push(b'#');
    if token == "0" {
        return out.push(b'.');
    }
    let (mantissa, exponent) = split_exponent(token);
    let Ok(exponent) = exponent.parse::<i32>() else {
        out.extend_from_slice(token.as_bytes());
        return out.push(b'!');
    };
    let (whole, fraction) =
        mantissa.as_bytes().split_at(mantissa.bytes().position(|byte| byte == b'.').unwrap_or(mantissa.len()));
    let fraction = fraction.get(1..).unwrap_or_default();
    let mut exponent = i64::from(exponent) - fraction.len() as i64;
    let start = out.len();
    for part in [whole, fraction] {
        let zeros =
            if out.len() == start { part.iter().take_while(|byte| matches!(byte, b'-' | b'0')).count() } else { 0 };
        out.extend_from_slice(&part[zeros..]);
    }
    if out.len() == start {
        return out.push(b'.');
    }
    while out.pop_if(|digit| *digit == b'0').is_some() {
        exponent += 1;
    }
    out.push(if mantissa.starts_with('-') { b'-' } else { b'+' });
    out.extend_from_slice(&exponent.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Vec<u8> {
        let mut out = Vec::new();
        write(text, &mut out);
        out
    }

    #[test]
    fn equal_values_have_one_canonical_form() {
        for (a, b) in [
            (r#"{"a":1,"b":{"c":[],"d":{}}}"#, r#"{ "b": {"d":{ }, "c":[ ]}, "a": 1 }"#),
            (r#""é/😀""#, r#""\u00e9\/\ud83d\ude00""#),
            (r#""\ud800""#, r#""\uD800""#),
            ("[1.50,100,0,-0.001]", "[15e-1,1E+2,-0.0,-1e-3]"),
        ] {
            assert_eq!(canonical(a), canonical(b), "{a} and {b}");
        }
    }

    #[test]
    fn members_are_in_the_order_of_all_their_bytes() {
        let form =
            canonical(r#"{"a":2,"ab":null,"a name of some length, 2":true,"a name of some length, 1":false,"a":1}"#);
        let members: [&[u8]; _] = [
            b"\"a name of some length, 1\xfff",
            b"\"a name of some length, 2\xfft",
            b"\"ab\xffn",
            b"\"a\xff#1+\0\0\0\0\0\0\0\0",
            b"\"a\xff#2+\0\0\0\0\0\0\0\0",
        ];
        assert_eq!(form, [b"{", &members.concat()[..], b"}"].concat());
    }

    #[test]
    fn different_values_have_different_canonical_forms() {
        let values = [
            "null",
            "true",
            "false",
            "0",
            "1",
            "-1",
            "10",
            "0.1",
            r#""1""#,
            r#""""#,
            "[]",
            "{}",
            "[[]]",
            "[1,2]",
            "[2,1]",
            "[12]",
            "[[1],2]",
            "[[1,2]]",
            r#"["a","b"]"#,
            r#"["a\"b"]"#,
            r#"{"a":"b"}"#,
            r#"{"b":"a"}"#,
            r#""\ud800""#,
            r#""\ud801""#,
            r#""\ufffd""#,
            "9007199254740992",
            "9007199254740993",
            "1e99999999999",
            "1e99999999998",
        ];
        let forms: std::collections::HashSet<_> = values.iter().map(|value| canonical(value)).collect();
        assert_eq!(forms.len(), values.len());
    }
}
