//! The states of many objects over a stretch of time, for the web UI to draw.

use chrono::TimeDelta;

use super::{Asked, IN_PLACE, Time, lineage, variant};
use crate::api::incident::{Bar, Lane, Lanes};
use crate::error::Result;
use crate::event::time;
use crate::history::coverage::gaps;
use crate::log::read::timed;
use crate::work::Workers;

pub const MAX_LANES: usize = 5000;
const DEFAULT_LENGTH: TimeDelta = TimeDelta::hours(1);
/// How many rows of states one answer looks at, and how many of one object it draws.
const MAX_ROWS: usize = 200_000;
const MAX_BARS: usize = 200;
/// Of all lanes together.
const MAX_ALL_BARS: usize = 100_000;

static READERS: Workers = Workers::new(2);

#[derive(sqlx::FromRow)]
struct Row {
    source: String,
    label: String,
    lineage: String,
    /// Newest first, as are the next three.
    sinces: Vec<Time>,
    untils: Vec<Option<Time>>,
    states: Vec<String>,
    tones: Vec<String>,
    is_cut: bool,
}

pub async fn read(asked: Asked<'_>, limit: usize) -> Result<Lanes> {
    asked.reach().await?;
    let newest = |column| format!("(array_agg({column} ORDER BY position DESC, ord DESC))[:{MAX_BARS}] AS {column}s");
    let sql = format!(
        "WITH found AS MATERIALIZED (
             SELECT object, position, ord, since, until, state, tone FROM annals.projected_states
             WHERE {IN_PLACE} AND state IS NOT NULL AND tstzrange(since, until, '[]') && tstzrange($4, greatest($4, $5), '[]')
             LIMIT {MAX_ROWS}
         ), ranked AS (
             SELECT object, {columns}, count(*) AS bars,
                    row_number() OVER (ORDER BY bool_or(tone = 'bad') DESC, bool_or(tone = 'warning') DESC, max(since) DESC, object) AS rank
             FROM found GROUP BY object
         ), chosen AS (
             SELECT *, sum(least(bars, {MAX_BARS})) OVER (ORDER BY rank) AS all_bars FROM ranked WHERE rank <= {limit}
         )
         SELECT last.*, sinces, untils, states, tones,
                (SELECT count(*) FROM found) = {MAX_ROWS} OR (SELECT count(*) FROM ranked) > count(*) OVER () AS is_cut
         FROM chosen, LATERAL (
             SELECT source, label, lineage FROM annals.projected_states WHERE object = chosen.object
             ORDER BY position DESC, ord DESC LIMIT 1
         ) last WHERE all_bars <= {MAX_ALL_BARS} ORDER BY rank",
        columns = ["since", "until", "state", "tone"].map(newest).join(", "),
    );
    let until = asked.filter.until.unwrap_or_else(time::now);
    let since = asked.filter.since.or(time::storable(until - DEFAULT_LENGTH)).unwrap_or(until);
    let query = asked.query::<Row>(sql).bind(since).bind(until);
    let rows = timed(query.fetch_all(asked.views.pool())).await?;
    let more = rows.first().is_some_and(|row| row.is_cut);
    let (views, families, filter) = (asked.views.clone(), asked.families.clone(), asked.filter.clone());
    let lanes = READERS.run(move |_| {
        let asked = Asked { views: &views, families: &families, filter: &filter };
        rows.into_iter().filter_map(|row| lane(asked, row).transpose()).collect()
    });
    let lanes = lanes.await?;
    let gaps = gaps::for_chart(asked.views.pool(), asked.filter).await?;
    Ok(Lanes { since, until, lanes, more, gaps, warnings: asked.warnings().await? })
}

/// Returns `None` if the reader may not see it, or has not asked for it.
fn lane(
    asked: Asked<'_>,
    Row { source, label, lineage: text, sinces, untils, states, tones, .. }: Row,
) -> Result<Option<Lane>> {
    let lineage = lineage(&text)?;
    let names = lineage.iter().flat_map(|it| [&it.topic, &it.namespace, &it.key]);
    let texts = Vec::from_iter(names.chain([&label]).chain(&states).map(String::as_str));
    if !asked.names(&lineage, &label) || !asked.finds(&texts) {
        return Ok(None);
    }
    let mut owners = Vec::from_iter(lineage.into_iter().map(|it| it.into_name(&source)));
    let name = owners.remove(0);
    let mut bars = Vec::<Bar>::new();
    for (((since, until), state), tone) in sinces.into_iter().zip(untils).zip(states).zip(tones).rev() {
        let tone = variant(&tone)?;
        match bars.last_mut() {
            Some(last) if last.until == Some(since) && last.state == state && last.tone == tone => last.until = until,
            _ => bars.push(Bar { since, until, state, tone }),
        }
    }
    Ok(asked.may_read(&name).then_some(Lane { name, label, owners, bars }))
}
