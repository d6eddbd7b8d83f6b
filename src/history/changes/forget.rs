//! Takes erased payloads out of the changes. Rows are made by comparing, so a later event's can hold them too.

use crate::history::projection::erased_versions;
use crate::log::erase::ERASED;
use crate::views::ERASED_WORDS;

/// Matches a string of JSON, after its opening quote.
const REST_OF_STRING: &str = r#"([^"\\]|\\.)*""#;

/// SQL for the key of the intent `own`.
const KEY: &str = "own.lineage::json #>> '{0,key}'";

pub fn statements(floor: u64) -> Vec<String> {
    // The rows of a table that say what an erased event says. One that only repeats an earlier event has no row of its
    // own, which matters where that earlier event is gone.
    let tainted = |table: &str| {
        format!(
            "WITH tainted AS MATERIALIZED (
                 SELECT object, position, ord FROM annals.projected_{table} JOIN {ERASED} USING (position, ord)
                 UNION
                 SELECT it.object, it.position, it.ord FROM annals.projected_{table} it JOIN {versions}
                     ON (v.source, v.topic, v.namespace, v.key) = (it.source, it.lineage::json #>> '{{0,topic}}',
                         it.lineage::json #>> '{{0,namespace}}', it.lineage::json #>> '{{0,key}}')
                 WHERE it.position <= {floor} AND it.position < v.position AND NOT EXISTS (
                     SELECT FROM annals.projected_{table} later WHERE later.object = it.object
                         AND later.position > it.position AND later.position <= v.position)
             )",
            versions = erased_versions()
        )
    };
    let (intents, states) = (tainted("intents"), tainted("states"));
    let is_tainted = "(it.object, it.position, it.ord) = (tainted.object, tainted.position, tainted.ord)";
    let is_later = "it.object = tainted.object AND it.position >= tainted.position";
    let without =
        |field| format!(r#"regexp_replace(memory, '"{field}":"{REST_OF_STRING}', '"{field}":"{ERASED_WORDS}"', 'g')"#);
    // A label, such as a token's name, is carried on until the next intent of an object that still exists.
    let unlabel = |table: &str, besides: &str| {
        format!(
            "{intents} UPDATE annals.projected_{table} it SET label = {KEY}{besides}
             FROM tainted JOIN annals.projected_intents own USING (object, position, ord)
             WHERE {is_later} AND NOT EXISTS (
                 SELECT FROM annals.projected_intents later WHERE later.object = it.object AND later.present
                     AND later.position > tainted.position AND later.position <= it.position)"
        )
    };
    vec![
        unlabel("changes", ", names = ARRAY(SELECT value ->> 'key' FROM json_array_elements(own.lineage::json))"),
        unlabel("intents", ""),
        unlabel("states", ""),
        unlabel("problems", ""),
        // The change to the erased intent, and the one from it.
        format!(
            "{intents} UPDATE annals.projected_changes it SET edits = '[]', summary = 'erased' FROM tainted, LATERAL (
                 SELECT position, ord FROM annals.projected_intents
                 WHERE object = tainted.object AND (position, ord) >= (tainted.position, tainted.ord)
                 ORDER BY position, ord LIMIT 2
             ) pair WHERE (it.position, it.ord) = (pair.position, pair.ord)"
        ),
        format!("{intents} UPDATE annals.projected_intents it SET fields = NULL, ties = '{{}}' FROM tainted WHERE {is_tainted}"),
        // A cause is carried on from row to row.
        format!("{states} UPDATE annals.projected_problems it SET cause = '{ERASED_WORDS}' FROM tainted WHERE {is_later}"),
        format!("{states} UPDATE annals.projected_states it SET memory = {} FROM tainted WHERE {is_later}", without("cause")),
        format!(
            "{states} UPDATE annals.projected_states it SET memory = {}, state = CASE WHEN state IS NOT NULL THEN 'erased' END
             FROM tainted WHERE {is_tainted}",
            without("words")
        ),
        format!("UPDATE annals.projected_tokens it SET name = '' FROM {ERASED} WHERE it.position = erased.position"),
        // A change does not note which request named its actor, so each that an erased one may have named loses it.
        format!(
            "WITH gone AS (
                 DELETE FROM annals.projected_requests it USING {ERASED}
                 WHERE (it.position, it.ord) = (erased.position, erased.ord) RETURNING address, revision, received
             ), named AS (
                 SELECT position, ord FROM annals.projected_changes JOIN gone USING (revision)
                 UNION SELECT position, ord FROM annals.projected_changes c JOIN gone ON c.address = gone.address
                       WHERE received BETWEEN window_start AND window_end
                 UNION SELECT position, ord FROM annals.projected_changes c JOIN gone ON c.collection = gone.address
                       WHERE received BETWEEN window_start AND window_end
             )
             UPDATE annals.projected_changes it SET actor = NULL, evidence = NULL, impersonator = NULL, program = NULL
             FROM named WHERE (it.position, it.ord) = (named.position, named.ord)"
        ),
    ]
}
