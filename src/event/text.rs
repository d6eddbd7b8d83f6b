//! Keeps users' text from acting in the places that show it.

use std::borrow::Cow;

/// Event text must not move the cursor, recolour the terminal, reorder the line or forge another.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Puts an apostrophe before what a spreadsheet would run as a formula.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    if text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(signs) {
        return Cow::Owned(format!("'{text}"));
    }
    Cow::Borrowed(text)
}

/// At most this many characters, and an ellipsis if there were more.
pub fn shorten(text: &str, characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(characters) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}
