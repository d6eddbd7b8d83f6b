//! The time machine against the real programs: what kubectl and nomad printed of their clusters at some moments, they
//! must print again from annals, and what `annals recover` gives, the clusters must take.

mod kubernetes;
mod nomad;

use std::sync::LazyLock;

use regex::Regex;

/// What a command printed of a real cluster.
struct Printed {
    /// The moment, as annals takes it.
    at: String,
    arguments: String,
    text: String,
}

/// Every secret that these tests give a cluster starts so.
const SECRET: &str = "hunter2";

/// The text without what may differ: ages, redacted values, and the widths of the columns that hold either.
fn comparable(text: &str) -> String {
    static AGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(\d+[ydhms])+\b( ago| from now)?").unwrap());
    static VALUE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"hunter2[\w-]*|redacted\+\w+\+\w+").unwrap());
    let text = VALUE.replace_all(text, "VALUE");
    let line = |line: &str| Vec::from_iter(AGE.replace_all(line, "AGE").split_whitespace()).join(" ");
    Vec::from_iter(text.lines().map(line)).join("\n")
}

/// Says where annals's output first differs from the cluster's, if it does.
fn difference(Printed { at, arguments, text }: &Printed, ours: &str, tidy: impl Fn(&str) -> String) -> Option<String> {
    let [theirs, ours] = [text, ours].map(|text| comparable(&tidy(text)));
    let same = theirs.lines().zip(ours.lines()).take_while(|(a, b)| a == b).count();
    let around = |text: &str| Vec::from_iter(text.lines().skip(same.saturating_sub(3)).take(9)).join("\n");
    (theirs != ours)
        .then(|| format!("`{arguments}` at {at}:\n{}\n--- and from annals:\n{}\n", around(&theirs), around(&ours)))
}
