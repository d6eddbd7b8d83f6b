//! Feeds every projection and every family with real events that were made odd, wide, deep and repetitive. None may
//! fail, and what comes out must be in proportion to what went in.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use chrono::DateTime;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Map, Value, json};

use super::fuzz_cases;
use crate::event::frame::Item;
use crate::event::limits::{MIB, NAME_BYTES};
use crate::event::parse::parse_body;
use crate::history::family::Families;
use crate::json::diff::{FieldChange, diff};
use crate::kubernetes::audit;
use crate::server::{families, projections};
use crate::views::{Logged, Work};
use crate::{Batch, Event, Hash, Payload};

const CASES: u32 = 200;
/// Values that Rust, Postgres or a terminal may trip over.
const ODD_VALUES: [&str; 14] = [
    "null",
    "{}",
    "[]",
    "true",
    "-1",
    "2147483647",
    "-9223372036854775808",
    "18446744073709551616",
    "1e1000",
    "1e999999999999",
    r#""\u0000\u001b[2J""#,
    r#""\ud800""#,
    r#""9999-12-31T23:59:60Z""#,
    r#""0000-01-01T00:00:00+23:59""#,
];

/// The newest event of each topic and type in the captures, and those that only annals writes.
static SEEDS: LazyLock<Vec<Event>> = LazyLock::new(|| {
    let nomad = gunzip(include_bytes!("../../examples/nomad-cluster.ndjson.gz"));
    let incident = gunzip(include_bytes!("../../examples/kubernetes-incident.ndjson.gz"));
    let mut frames = parse_body(nomad.as_bytes()).unwrap();
    frames.extend(incident.lines().flat_map(|line| parse_body(line.as_bytes()).unwrap()));
    let mut items = Vec::new();
    for line in gunzip(include_bytes!("../../examples/kubernetes-cluster.ndjson.gz")).lines() {
        crate::kubernetes::import::read(line.parse::<Payload>().unwrap().json(), 1, &mut items).unwrap();
    }
    frames.extend(items.into_iter().filter_map(|item| if let Item::Frame(frame) = item { Some(frame) } else { None }));
    let own = [
        ("Operator", "RaftConfigUpdated", json!({"Before": {"Servers": [{"Index": 1}]}, "After": {"Servers": []}})),
        (
            "Source",
            "PossibleGap",
            json!({"FromIndex": 1, "ToIndex": 2, "Since": "2026-01-01T00:00:00Z", "Reason": "r"}),
        ),
        ("Resource", "Added", json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"labels": {"a": "b"}}})),
    ];
    let own =
        own.map(|(topic, kind, payload)| Event::new(topic, kind, "k").with_payload(Payload::new(&payload).unwrap()));
    let events = frames.into_iter().flat_map(|frame| frame.events).chain(own);
    BTreeMap::from_iter(events.map(|it| ((it.topic.clone(), it.kind.clone()), it))).into_values().collect()
});

fn gunzip(bytes: &[u8]) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(bytes).read_to_string(&mut text).unwrap();
    text
}

#[derive(Clone, Debug)]
enum Edit {
    /// Replaces one value.
    Odd(Index, &'static str),
    /// Puts one value inside so many arrays.
    Deep(Index, usize),
    /// Gives one object so many more members.
    Wide(Index, usize),
    /// Moves all that one object holds under a key of this length.
    LongKey(Index, usize),
    /// Fills every list of objects with so many elements that have nothing but numbers.
    Repetitive(usize),
    /// Lengthens every name and id to this.
    LongNames(usize),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let edit = prop_oneof![
        3 => (any::<Index>(), select(&ODD_VALUES[..])).prop_map(|(at, value)| Edit::Odd(at, value)),
        1 => (any::<Index>(), 1..126_usize).prop_map(|(at, depth)| Edit::Deep(at, depth)),
        1 => (any::<Index>(), 1..2000_usize).prop_map(|(at, width)| Edit::Wide(at, width)),
        1 => (any::<Index>(), 1..50_000_usize).prop_map(|(at, length)| Edit::LongKey(at, length)),
    ];
    let repetitive = prop::option::weighted(0.6, (1..600_usize).prop_map(Edit::Repetitive));
    let long_names = prop::option::of((1..2 * NAME_BYTES).prop_map(Edit::LongNames));
    (prop::collection::vec(edit, 0..=3), repetitive, long_names)
        .prop_map(|(edits, repetitive, long_names)| long_names.into_iter().chain(edits).chain(repetitive).collect())
}

/// Calls `visit` with each value and its key, those inside a value first.
fn each_value(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(|element| each_value("", element, visit)),
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| each_value(key, member, visit)),
        _ => {}
    }
    visit(key, value);
}

/// Changes one of the values that are `wanted`.
fn one_value(root: &mut Value, at: Index, wanted: fn(&Value) -> bool, change: impl Fn(Value) -> Value) {
    let mut count = 0;
    each_value("", root, &mut |_, value| count += usize::from(wanted(value)));
    let chosen = at.index(count.max(1)) + 1;
    let mut seen = 0;
    each_value("", root, &mut |_, value| {
        if wanted(value) {
            seen += 1;
            if seen == chosen {
                *value = change(value.take());
            }
        }
    });
}

/// The seed after the edits. The numbers that they add start at `first`. Returns `None` if no append would take it.
fn mutant(seed: &Event, edits: &[Edit], first: usize) -> Option<Event> {
    let mut event = seed.clone();
    let mut root: Value = seed.payload.parse().unwrap();
    for edit in edits {
        match *edit {
            // A `Value` cannot hold them all, so they are put in afterwards.
            Edit::Odd(at, odd) => one_value(&mut root, at, |_| true, |_| json!(format!("odd {odd}"))),
            Edit::Deep(at, depth) => {
                one_value(&mut root, at, |_| true, |it| (0..depth).fold(it, |it, _| vec![it].into()))
            }
            Edit::Wide(at, width) => one_value(&mut root, at, Value::is_object, |mut it| {
                (0..width).for_each(|number| it[number.to_string()] = json!((first + number).to_string()));
                it
            }),
            Edit::LongKey(at, length) => {
                one_value(&mut root, at, Value::is_object, |it| json!({"k".repeat(length): it}))
            }
            Edit::Repetitive(length) => each_value("", &mut root, &mut |_, value| {
                let Some(Value::Object(sample)) = value.get(0) else { return };
                let is_count = |key: &str, value: &Value| value.as_u64() > Some(0) || key.ends_with("Count");
                let keys =
                    Vec::from_iter(sample.iter().filter(|(key, value)| is_count(key, value)).map(|it| it.0.clone()));
                let element = |number: usize| Map::from_iter(keys.iter().map(|key| (key.clone(), number.into())));
                *value = (first..first + length).map(element).collect();
            }),
            Edit::LongNames(length) => {
                event.key = "k".repeat(length.min(NAME_BYTES));
                event.namespace = event.key.clone();
                each_value("", &mut root, &mut |key, value| {
                    if value.is_string() && ["ID", "id", "Name", "name", "Group"].iter().any(|end| key.ends_with(end)) {
                        *value = json!("n".repeat(length));
                    }
                });
            }
        }
    }
    let put_in = |text: String, odd: &&str| text.replace(&json!(format!("odd {odd}")).to_string(), odd);
    Some(event.with_payload(ODD_VALUES.iter().fold(root.to_string(), put_in).parse().ok()?))
}

/// The most bytes that may be derived from so many.
fn bound(input: usize) -> usize {
    ((20 << 10) + 36 * input).min(8 * MIB + 4 * input)
}

/// Returns whether a projection has left something out.
fn check_projections(families: &Families, event: Event) -> bool {
    let size = event.size();
    let source = if event.topic == audit::TOPIC { "imported:audit" } else { "imported" };
    let batches = [Batch {
        index: 1,
        events: vec![event],
        position: 1,
        source: source.to_owned(),
        epoch: 1,
        time: DateTime::UNIX_EPOCH,
        recorded_at: DateTime::UNIX_EPOCH,
        system: false,
        actor: String::new(),
        prev_hash: Hash::default(),
        hash: Hash::default(),
        partial: false,
    }];
    let mut is_marked = false;
    for projection in projections::built_in(families).iter() {
        let mut bytes = 0;
        let mut pending = projection.apply(&Vec::from_iter(Logged::all(&batches))).unwrap();
        while let Some(statement) = pending.pop() {
            match statement.0 {
                Work::Read { then, .. } => pending.extend(then(Vec::new()).unwrap()),
                Work::Nothing => {}
                Work::Note(_) => is_marked = true,
                Work::Sql { rows, .. } => {
                    assert_eq!(crate::json::payload::clean_for_jsonb(&rows), None);
                    bytes += rows.len();
                }
            }
        }
        assert!(bytes <= bound(size), "{} made {bytes} bytes of {size}", projection.name());
    }
    is_marked
}

#[test]
fn projections_make_rows_in_proportion() {
    let families = families::built_in();
    let owners = Vec::from_iter(SEEDS.iter().map(|seed| families.of(seed).name()));
    assert!(families.iter().all(|family| owners.contains(&family.name())), "a family has no seed");
    fuzz_cases(CASES, (0..SEEDS.len(), edits()), |(seed, edits)| {
        let Some(event) = mutant(&SEEDS[seed], &edits, 1) else { return false };
        // Any two values can be the sides of a change of configuration.
        let change = format!(r#"{{"Before":{},"After":{}}}"#, SEEDS[seed].payload.as_str(), event.payload.as_str());
        if let Ok(change) = change.parse() {
            check_projections(&families, Event::new("Operator", "Updated", "raft").with_payload(change));
        }
        check_projections(&families, event)
    });
}

#[test]
fn families_answer_in_proportion() {
    let families = families::built_in();
    fuzz_cases(CASES, (0..SEEDS.len(), edits()), |(seed, edits)| {
        let Some((earlier, event)) = mutant(&SEEDS[seed], &edits, 1).zip(mutant(&SEEDS[seed], &edits, 2)) else {
            return false;
        };
        let size = event.size();
        assert!(families.words(&event).to_string().chars().count() <= 604);
        for family in families.iter() {
            assert!(families.summarize_object(family, event.payload.json(), &event.key).chars().count() <= 101);
            if !family.owns(&event) {
                continue;
            }
            family.is_deletion(&event);
            assert!(family.topic(&event).len() <= NAME_BYTES);
            assert!(family.implied_deletion(&event).is_none_or(|(_, key)| key.len() <= NAME_BYTES));
            assert!(family.object_before(&event).is_none_or(|before| before.as_str().len() <= size));
            let object = family.object(&event);
            family.counts_changes(object);
            assert!(family.columns(object).iter().all(|(_, cell)| cell.len() <= size));
            if let Some(describer) = family.describer() {
                assert!(describer.status(object, DateTime::UNIX_EPOCH).message.len() <= size);
                assert!(describer.reports(object).is_none_or(|reports| reports.uid.len() <= size));
            }
        }
        let family = families.of(&event);
        let changes = diff(family.object(&earlier), family.object(&event));
        let bytes = serde_json::to_string(&changes).unwrap().len();
        assert!(bytes <= bound(earlier.size() + size), "a diff made {bytes} bytes of twice {size}");
        changes.last().is_some_and(FieldChange::is_rest)
    });
}
