//! Finds the structure of valid JSON 64 bytes at a time, for the walks that need no tokens. Each
//! `u64` here has a bit for each byte of a block, the lowest for the first.

use wide::u8x16;

const BLOCK_BYTES: usize = 64;

struct Block {
    bytes: [u8; BLOCK_BYTES],
    /// The bytes that are not inside a string, nor past the end.
    bare: u64,
}

impl Block {
    #[inline(always)]
    fn mark(bytes: &[u8; BLOCK_BYTES], test: impl Fn(u8x16) -> u8x16) -> u64 {
        let lanes = bytes.as_chunks().0.iter().rev();
        lanes.fold(0, |marks, lane| marks << 16 | u64::from(test(u8x16::from_array(*lane)).to_bitmask()))
    }

    #[inline(always)]
    fn find(&self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        Self::mark(&self.bytes, test) & self.bare
    }

    /// Where each bracket is, and whether it opens. One bit tells `[` from `{`, and `]` from `}`.
    #[inline(always)]
    fn brackets(&self) -> impl Iterator<Item = (usize, bool)> + use<> {
        let [opening, closing] = [b'{', b'}'].map(|it| self.find(|lane| is(lane | u8x16::splat(0x20), it)));
        ones(opening | closing).map(move |at| (at, opening >> at & 1 == 1))
    }
}

#[inline(always)]
fn is(lane: u8x16, byte: u8) -> u8x16 {
    lane.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn is_at_most(lane: u8x16, byte: u8) -> u8x16 {
    lane.min(u8x16::splat(byte)).simd_eq(lane)
}

#[inline(always)]
fn ones(mut marks: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let at = (marks != 0).then(|| marks.trailing_zeros() as usize)?;
        marks &= marks - 1;
        Some(at)
    })
}

#[inline(always)]
fn blocks(text: &str) -> impl Iterator<Item = Block> {
    let (mut starts_in_string, mut starts_escaped) = (false, false);
    text.as_bytes().chunks(BLOCK_BYTES).map(move |chunk| {
        let bytes = chunk.try_into().unwrap_or_else(|_| {
            let mut padded = [0; BLOCK_BYTES];
            padded[..chunk.len()].copy_from_slice(chunk);
            padded
        });
        let mut escaped = u128::from(starts_escaped);
        for at in ones(Block::mark(&bytes, |lane| is(lane, b'\\'))) {
            escaped |= (!escaped & 1 << at) << 1;
        }
        let quotes = Block::mark(&bytes, |lane| is(lane, b'"')) & !(escaped as u64);
        // A byte is in a string if an odd number of quotes have come.
        let odd = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |odd, shift| odd ^ odd << shift);
        let bare = if starts_in_string { odd } else { !odd };
        (starts_in_string, starts_escaped) = (bare >> 63 == 0, escaped >> 64 == 1);
        Block { bytes, bare: bare & u64::MAX >> (BLOCK_BYTES - chunk.len()) }
    })
}

/// The length of the array or object with which `text` starts.
pub fn container_length(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (number, block) in blocks(text).enumerate() {
        for (at, opens) in block.brackets() {
            depth = if opens { depth + 1 } else { depth.checked_sub(1)? };
            if depth == 0 {
                return Some(number * BLOCK_BYTES + at + 1);
            }
        }
    }
    None
}

/// What one value holds outside of its strings.
#[derive(Debug, Default, PartialEq)]
pub struct Outline {
    pub depth: usize,
    pub has_white_space: bool,
    /// Unless this is set, no number has an exponent, or more than 127 digits in a row.
    pub may_have_vast_number: bool,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let (mut outline, mut depth, mut after_digit) = (Self::default(), 0, 0);
        for block in blocks(text) {
            for (_, opens) in block.brackets() {
                depth = if opens { depth + 1 } else { depth - 1 };
                outline.depth = outline.depth.max(depth);
            }
            let digits = block.find(|lane| is_at_most(lane - u8x16::splat(b'0'), 9));
            let exponents = block.find(|lane| is(lane | u8x16::splat(0x20), b'e')) & (digits << 1 | after_digit);
            outline.may_have_vast_number |= exponents != 0 || digits == u64::MAX;
            outline.has_white_space |= block.find(|lane| is_at_most(lane, b' ')) != 0;
            after_digit = digits >> 63;
        }
        outline
    }
}

/// How many parts one value has.
#[derive(Default)]
pub struct Census {
    pub containers: usize,
    pub commas: usize,
}

impl Census {
    pub fn of(text: &str) -> Self {
        let mut census = Self::default();
        for block in blocks(text) {
            census.containers += block.brackets().filter(|(_, opens)| *opens).count();
            census.commas += block.find(|lane| is(lane, b',')).count_ones() as usize;
        }
        census
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sees_the_same_wherever_the_blocks_end() {
        let plain = Outline { depth: 3, ..Outline::default() };
        for (value, expected) in [
            (r#"{"] 1e9\"[":["\\","\\\"}",true,false,-1.5]}"#.to_owned(), &plain),
            ("[[1, 2]]".to_owned(), &Outline { has_white_space: true, ..plain }),
            ("[[1E9]]".to_owned(), &Outline { may_have_vast_number: true, ..plain }),
            (format!("[[{}]]", "9".repeat(128)), &Outline { may_have_vast_number: true, ..plain }),
        ] {
            for shift in 0..130 {
                let text = format!(r#"["{}",{value}]"#, "x".repeat(shift));
                assert_eq!(&Outline::of(&text), expected, "{text}");
                assert_eq!(container_length(&format!("{text},[]]")), Some(text.len()), "{text}");
            }
        }
    }
}
