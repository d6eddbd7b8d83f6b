//! Every answer is true or says what it does not know, and ordinary input is taken.

mod access;
mod answers;
mod inputs;
mod kubernetes;
mod nomad;
mod operating;
mod words;

/// The path of a file in `tests/data/inputs`.
pub fn input(name: &str) -> String {
    format!("{}/tests/data/inputs/{name}", env!("CARGO_MANIFEST_DIR"))
}
