//! The list of objects that `annals get` prints.

use std::collections::BTreeSet;

use crate::api::state::{Found, Version, explicit_kind};
use crate::api::table;
use crate::event::text::{harmless, shorten};
use crate::event::time;
use crate::history::family::Families;
use crate::history::words::SUMMARY_CHARACTERS;

const PLACE_HEADINGS: [&str; 5] = ["SOURCE", "NAMESPACE", "KEY", "UPDATED", "POSITION"];

/// Its columns are where each object is, then those that the objects' families add, and a summary.
pub struct Listing {
    rows: Vec<Row>,
    is_wide: bool,
    /// Whether each key has its kind before it, even if all rows have the same.
    shows_kinds: bool,
}

struct Row {
    /// With its API group, if it has one.
    kind: String,
    place: [String; 5],
    own: Vec<(String, String)>,
    summary: String,
}

impl Listing {
    pub fn new(is_wide: bool, shows_kinds: bool) -> Self {
        Self { rows: Vec::new(), is_wide, shows_kinds }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn add(&mut self, families: &Families, Found { version, object }: &Found) {
        let Version { name, time, position, .. } = version;
        let family = families.named(&name.family);
        let place = [&name.source, &name.namespace, &name.key, &time::seconds(*time), &position.to_string()];
        let is_typed = object.json().too_large_to_type().is_none();
        let own = if is_typed { family.columns(object.json()) } else { Vec::new() };
        let mut own = Vec::from_iter(own.into_iter().map(|(name, cell)| (name.to_owned(), cell)));
        if is_typed && self.is_wide {
            own.extend(family.wide_columns(object.json()));
        }
        let summary = families.summarize_object(family, object.json(), &name.key);
        self.rows.push(Row { kind: explicit_kind(&name.kind()), place: place.map(String::clone), own, summary });
    }

    /// The kinds that are listed. There are several if API groups share a kind's name.
    pub fn kinds(&self) -> BTreeSet<String> {
        self.rows.iter().map(|row| harmless(&row.kind).into_owned()).collect()
    }

    pub fn to_text(&self) -> String {
        let has_several_kinds = self.kinds().len() > 1;
        let mut names = Vec::new();
        for (name, _) in self.rows.iter().flat_map(|row| &row.own) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let own_headings = Vec::from_iter(names.iter().map(|name| name.to_uppercase()));
        let headings = PLACE_HEADINGS.into_iter().chain(own_headings.iter().map(String::as_str)).chain(["SUMMARY"]);
        let mut list = table::plain(headings);
        for Row { kind, place, own, summary } in &self.rows {
            let mut place = place.clone();
            if has_several_kinds {
                // As kubectl tells them apart.
                place[2].insert_str(0, &format!("{kind}/"));
            } else if self.shows_kinds {
                place[2].insert_str(0, &format!("{}/", kind.trim_end_matches(".core")));
            }
            let own = names.iter().map(|name| own.iter().find(|it| it.0 == **name).map_or("", |it| &it.1));
            let own = own.map(|cell| harmless(&shorten(cell, SUMMARY_CHARACTERS)).into_owned());
            let place = place.iter().map(|cell| harmless(cell).into_owned());
            list.add_row(Vec::from_iter(place.chain(own).chain([harmless(summary).into_owned()])));
        }
        list.trim_fmt()
    }
}
