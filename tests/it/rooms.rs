//! The shape of the source, as `docs/internals/architecture.md` describes it.

use std::path::Path;

use regex::Regex;

use crate::support::files_in;

/// A room may import from its own row and from the rows above it.
const ROWS: [&[&str]; 11] = [
    &["error", "backoff", "tls", "process", "mutex", "work", "json", "event", "filter", "template"],
    &["api"],
    &["client", "postgres", "secrets"],
    &["log"],
    &["leader"],
    &["views"],
    &["history"],
    &["acl", "operator", "resources", "archive"],
    &["nomad", "kubernetes"],
    &["actions", "delivery"],
    &["http", "server", "cli", "fuzz", "lib", "main"],
];

/// Each Rust or SQL file under `src/`, as its path there and its text without comments.
fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = files_in(&root).into_iter().filter(|path| path.extension().is_some_and(|it| it == "rs" || it == "sql"));
    let read = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.lines().filter(|line| !["//", "--"].iter().any(|mark| line.trim_start().starts_with(mark)));
        (path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned(), Vec::from_iter(code).join("\n"))
    };
    files.map(read).collect()
}

fn room_of(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap()
}

fn row_of(room: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&room))
}

/// The rooms that a file names, and must not.
fn wrong_imports(path: &str, code: &str) -> Vec<String> {
    let room = room_of(path);
    let row = row_of(room).unwrap_or_else(|| panic!("{path} is in no room"));
    // From the top of a room, one `super` leads to the crate's root too.
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    let from_root = Regex::new(&format!(r"(?:\bcrate::|(?:^|[^:])(?:super::){{{depth}}})(\w+|\{{[^;]*\}})")).unwrap();
    let first_words = Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap();
    let is_wrong = |other: &str| {
        let is_rival = other != room && [room, other].iter().all(|it| ["nomad", "kubernetes"].contains(it));
        is_rival || row_of(other).is_some_and(|other| other > row)
    };
    let paths = from_root.captures_iter(code).map(|found| found.get(1).unwrap().as_str());
    let named = paths.flat_map(|path| first_words.captures_iter(path).map(|found| found[1].to_owned()));
    named.filter(|other| is_wrong(other)).collect()
}

#[test]
fn imports_point_upwards() {
    let sources = sources();
    assert!(sources.len() > 200);
    let wrong = sources.iter().map(|(path, code)| (path, wrong_imports(path, code)));
    assert_eq!(Vec::from_iter(wrong.filter(|(_, rooms)| !rooms.is_empty())), []);
}

#[test]
fn an_import_that_points_down_or_across_is_found() {
    assert_eq!(wrong_imports("log/feed.rs", "use crate::views::Views; use crate::event::Event;"), ["views"]);
    assert_eq!(wrong_imports("log/feed.rs", "use crate::{api, acl::rights};"), ["acl"]);
    assert_eq!(wrong_imports("log/mod.rs", "use super::http::App;"), ["http"]);
    assert_eq!(wrong_imports("nomad/words.rs", "crate::kubernetes::group(x)"), ["kubernetes"]);
}

#[test]
fn only_the_log_has_sql_on_its_tables() {
    let tables = "log|kept|at_hand|objects|meta|sources|epochs|receipts|turn|lease|cursors|followers|checkpoints|\
                  deleted_objects|uploads";
    let pattern = Regex::new(&format!(r"annals\.({tables})\b")).unwrap();
    let (inside, outside): (Vec<_>, Vec<_>) = sources()
        .into_iter()
        .filter(|(_, code)| pattern.is_match(code))
        .map(|(path, _)| path)
        .partition(|path| room_of(path) == "log");
    assert!(!inside.is_empty());
    assert_eq!(outside, [""; 0]);
}
