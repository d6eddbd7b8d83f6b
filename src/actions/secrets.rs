//! Takes the values of an action's Secrets out of texts that will be stored.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};

/// To redact anything shorter would only garble a message.
const SHORTEST_IN_MESSAGES: usize = 7;

/// Each value in the forms that templates commonly give it, in lower case. It has no `Debug`.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn note(&mut self, value: &str) {
        let quoted = serde_json::Value::from(value.trim()).to_string();
        let decoded = BASE64_STANDARD.decode(value.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let encoded = BASE64_STANDARD.encode(value);
        // A program may print a part of a key or a file.
        let lines = value.lines().filter(|line| line.trim().len() >= SHORTEST_IN_MESSAGES);
        let forms = [value, &quoted[1..quoted.len() - 1], &encoded].into_iter().chain(decoded.as_deref()).chain(lines);
        self.0.extend(forms.map(|form| form.trim().to_ascii_lowercase()).filter(|form| !form.is_empty()));
    }

    /// For a message of annals's or of Kubernetes's.
    pub fn redact(&self, text: &str) -> String {
        self.redact_from(SHORTEST_IN_MESSAGES, text)
    }

    /// For what a program has printed, which may well repeat even a short password.
    pub fn redact_all(&self, text: &str) -> String {
        self.redact_from(1, text)
    }

    fn redact_from(&self, shortest: usize, text: &str) -> String {
        let (lower, mut is_secret) = (text.to_ascii_lowercase(), vec![false; text.len()]);
        for secret in self.0.iter().filter(|secret| secret.len() >= shortest) {
            lower.match_indices(secret).for_each(|(at, _)| is_secret[at..at + secret.len()].fill(true));
        }
        let mut redacted = String::new();
        for (at, character) in text.char_indices() {
            match is_secret[at] {
                false => redacted.push(character),
                true if at > 0 && is_secret[at - 1] => {}
                true => redacted += "[secret]",
            }
        }
        redacted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_value_in_its_usual_forms_and_where_two_overlap() {
        let mut secrets = Secrets::default();
        ["hun\"ter2é\n", "é-and-more", "first line\nsecond line", "abc"].into_iter().for_each(|it| secrets.note(it));
        let text = r#"HUN"TER2é-and-more, hun\"ter2é, aHVuInRlcjLDqQo=, second line, abc"#;
        assert_eq!(secrets.redact(text), "[secret], [secret], [secret], [secret], abc");
        assert_eq!(secrets.redact_all("é abc"), "é [secret]");
    }
}
