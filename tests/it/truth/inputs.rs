//! What psql, kubectl and Nomad take or write, annals takes too, however it was saved.

mod apply;
mod checkout;
mod database;
mod import;
mod tables;

fn read(name: &str) -> String {
    std::fs::read_to_string(super::input(name)).unwrap()
}

/// The same text as editors and shells save it.
fn saved_forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    vec![
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("a byte order mark", format!("\u{feff}{text}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("no last newline", text.trim_end().into()),
        ("empty lines around", format!("\n\n{text}\n\n").into()),
        ("gzip", crate::support::gzip(text.as_bytes())),
    ]
}
