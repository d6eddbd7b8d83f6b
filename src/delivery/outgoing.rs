//! Makes one delivery of a Sink's next frames: its body, its id, and how much of the frames it covers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::task::block_in_place;

use super::Delivery;
use super::body::{self, Body, Extent};
use super::formats::Context;
use super::render::SinkTemplate;
use super::target::Target;
use crate::error::Result;
use crate::event::batch::Batch;
use crate::event::hash::Hash;
use crate::log::read::subscription::Line;
use crate::template;

pub struct Outgoing {
    /// The same for the same frames, or the same part of one, until the Sink is rewound.
    pub id: String,
    pub positions: RangeInclusive<u64>,
    /// It is an error if the template fails on these positions.
    pub body: Result<Body>,
    /// Present if some events of the one frame are left for further deliveries.
    pub rest: Option<Split>,
}

/// How far the parts of one batch have come. It is not stored, so the next leader sends them all again.
pub struct Split {
    /// That of the whole batch.
    digest: Hash,
    last: Extent,
    /// Spares parsing the batch for each part.
    parsed: Option<Arc<Vec<Batch>>>,
}

impl Split {
    pub fn bytes(&self) -> usize {
        self.parsed.iter().flat_map(|batches| &**batches).map(Batch::size).sum()
    }

    /// Frees what can be made again.
    pub fn shrink(&mut self) {
        self.parsed = None;
    }
}

impl Outgoing {
    /// Takes as many of the lines as fit. `split` is the `rest` of the last delivery.
    pub async fn make(
        delivery: &Delivery,
        target: &Arc<Target>,
        log_id: uuid::Uuid,
        lines: &[Line],
        split: Option<&Split>,
    ) -> Result<Self> {
        let format = target.spec.format();
        // After the log has lost its end, the batch at that position is another.
        let split = split.filter(|split| split.digest == block_in_place(|| digest(target, &lines[..1])));
        let (extent, body, parsed) = if format.has_template() {
            render(delivery, target, lines, split).await?
        } else {
            let context = Context { log_id, families: &delivery.families };
            let last = split.map(|split| split.last);
            let write = || match split.and_then(|split| split.parsed.clone()) {
                Some(parsed) => {
                    format.write_part(context, &parsed, last).map(|(extent, body)| (extent, Ok(body), parsed))
                }
                None => format
                    .write(context, lines, last)
                    .map(|(extent, body, parsed)| (extent, Ok(body), Arc::new(parsed))),
            };
            delivery.memory.in_turn(async { block_in_place(write) }).await?
        };
        let lines = &lines[..if let Extent::Batches(count) = extent { count } else { 1 }];
        let digest = block_in_place(|| digest(target, lines));
        let (own_digest, is_whole) = match extent {
            Extent::Batches(_) => (digest, true),
            Extent::Events { start, end, total } => {
                (Hash::of(format!("{digest} {start} {end}").as_bytes()), end == total)
            }
        };
        Ok(Self {
            id: format!("msg_{}", hex::encode(&own_digest.as_bytes()[..16])),
            positions: lines[0].position..=lines[lines.len() - 1].position,
            body,
            rest: (!is_whole).then_some(Split { digest, last: extent, parsed: Some(parsed) }),
        })
    }
}

/// Also returns the lines as batches.
async fn render(
    delivery: &Delivery,
    target: &Arc<Target>,
    lines: &[Line],
    split: Option<&Split>,
) -> Result<(Extent, Result<Body>, Arc<Vec<Batch>>)> {
    let last = split.map(|split| split.last);
    let parsed = split.and_then(|split| split.parsed.clone());
    let frames: Vec<_> = lines.iter().map(|line| line.text.clone()).collect();
    let families = delivery.families.clone();
    let target = target.clone();
    let rendering = template::run(move |abandoned| {
        let batches =
            parsed.map_or_else(|| frames.iter().map(|it| body::batch(it)).collect::<Result<_>>().map(Arc::new), Ok)?;
        let template = target.spec.template.as_ref().unwrap_or_default();
        let sink = SinkTemplate {
            families: &families,
            sink: target.id.name(),
            template,
            content_type: target.spec.content_type.as_deref(),
            abandoned,
        };
        let (extent, body) = sink.render(&batches, last);
        Ok((extent, body, batches))
    });
    rendering.await
}

fn digest(target: &Target, lines: &[Line]) -> Hash {
    lines.iter().fold(Hash::of(target.cursor.id.as_bytes()), |digest, line| {
        Hash::of(&[digest.as_bytes(), Hash::of(&line.text).as_bytes()].concat())
    })
}
