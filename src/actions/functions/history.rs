//! The functions that work on the log's older part.

use futures_util::TryStreamExt;
use tokio::task::block_in_place;

use super::{Work, argument};
use crate::actions::kanister::call;
use crate::archive::retention::{Cut, Fate, parse_size};
use crate::error::{Error, Result};
use crate::event::chain::Chain;
use crate::event::time;
use crate::filter::query::{ANY, Query, switch};
use crate::log::read::stream::Chunk;

impl Work {
    pub(super) async fn archive(&self, args: &call::Cut) -> Result<()> {
        if !args.discard.is_empty() {
            return Err(Error::invalid("discard: is only for Prune"));
        }
        let cut = cut(args)?.unwrap_or(Cut::Through(u64::MAX));
        self.put(
            "through",
            self.engine.retention.archive(self.term, cut, self.target.profile.as_ref(), &self.meter).await?,
        );
        Ok(())
    }

    pub(super) async fn prune(&self, args: &call::Cut) -> Result<()> {
        let cut = cut(args)?.ok_or_else(|| Error::invalid("it needs olderThan, through or keepSize"))?;
        let fate = match argument("discard", &args.discard, "true or false", switch)? {
            Some(true) if matches!(cut, Cut::Beyond(_)) => {
                return Err(Error::invalid(
                    "discard: needs olderThan or through, since keepSize does not count the archive",
                ));
            }
            Some(true) => Fate::Lost,
            _ => Fate::Archived(self.target.profile.as_ref()),
        };
        let bounds = self.engine.retention.prune(self.term, cut, fate, &self.run.to_string(), &self.meter).await?;
        self.put("floor", bounds.floor);
        self.put("oldest", bounds.horizon + 1);
        Ok(())
    }

    /// Recomputes the chain over all that can be read, the archive included.
    pub(super) async fn verify_log(&self) -> Result<()> {
        let log = &self.engine.log;
        let selection = log.select(Query::new().source(ANY), None).await?;
        let start = selection.start.position;
        let head = selection.head;
        let progress = self.meter.part(0.0..1.0);
        let mut chain = Chain::default();
        // The stream fails where a batch is missing, be it the first or the last.
        let mut chunks = log.replay(selection).into_stream();
        while let Some(Chunk { batches, cursor }) = chunks.try_next().await? {
            block_in_place(|| batches.iter().try_for_each(|batch| chain.add(batch)))?;
            progress(cursor.position - start, head - start);
        }
        let last = chain.last();
        self.put("oldest", start + 1);
        self.put("position", last.position);
        self.put("hash", last.hash);
        Ok(())
    }
}

fn cut(call::Cut { older_than, through, keep_size, .. }: &call::Cut) -> Result<Option<Cut>> {
    let given = [
        argument("olderThan", older_than, "a duration such as 30d", time::parse_duration)?.map(Cut::OlderThan),
        argument("through", through, "a position", str::parse)?.map(Cut::Through),
        argument("keepSize", keep_size, "a size such as 50GB, and at least 1MB", parse_size)?.map(Cut::Beyond),
    ];
    match given.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [cut] => Ok(Some(cut)),
        _ => Err(Error::invalid("it takes only one of olderThan, through and keepSize")),
    }
}
