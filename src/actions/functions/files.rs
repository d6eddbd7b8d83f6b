//! The functions that write, read and delete files in the action's Profile.

use std::fs::File;
use std::io::BufWriter;

use clap::ValueEnum;
use tokio::task::block_in_place;

use super::{Work, argument};
use crate::archive::export::{Export, Format};
use crate::archive::location::Location;
use crate::archive::snapshot::{self, Overwrite};
use crate::archive::{scratch, scratch_error, segment};
use crate::error::{Error, Result};
use crate::model::kanister::call;
use crate::model::query::Query;
use crate::model::snapshot::Manifest;
use crate::model::time;

impl Work {
    pub(super) async fn snapshot(&self, path: &str) -> Result<()> {
        let (location, file) = (self.location().await?, scratch(&self.engine.scratch_dir)?);
        refuse_archive(path)?;
        let (manifest, digest) = snapshot::save(&self.engine.log, &file, &self.meter.part(0.0..0.7)).await?;
        let own_name = format!("{}/{}-{}.snap", snapshot::FOLDER, stamp(), manifest.position);
        self.send(&location, if path.is_empty() { &own_name } else { path }, &file).await?;
        self.put("sha256", hex::encode(digest));
        self.tell_of(&manifest);
        Ok(())
    }

    pub(super) async fn verify_snapshot(&self, path: &str) -> Result<()> {
        let file = self.fetch(path).await?;
        let contents = block_in_place(|| snapshot::inspect(&file, &self.meter.part(0.3..1.0)))?;
        if !snapshot::is_own(&self.engine.log, &contents.manifest).await? {
            return Err(Error::conflict("the snapshot is whole, but is no part of this log"));
        }
        self.put("events", contents.events);
        self.tell_of(&contents.manifest);
        Ok(())
    }

    pub(super) async fn restore(&self, path: &str) -> Result<()> {
        let (file, progress) = (self.fetch(path).await?, self.meter.part(0.3..1.0));
        let restored = snapshot::restore(&self.engine.log, &file, "", Overwrite::OnlyIfFresh, &progress).await?;
        self.tell_of(&restored.snapshot);
        Ok(())
    }

    pub(super) async fn export(&self, call::Export { path, format, query }: call::Export) -> Result<()> {
        let by_ending = path.rsplit_once('.').and_then(|(_, ending)| Format::from_str(ending, true).ok());
        let format = argument("format", &format, "ndjson, csv or parquet", |it| Format::from_str(it, true))?;
        let format = format.or(by_ending).unwrap_or(Format::Ndjson);
        let like = "the parameters of a replay, such as topic=Job&since=24h";
        let mut query = argument("query", &query, like, str::parse::<Query>)?.unwrap_or_default();
        query.source = query.source.or(self.target.source.clone());
        refuse_archive(&path)?;

        let (log, location, file) = (&self.engine.log, self.location().await?, scratch(&self.engine.scratch_dir)?);
        let (mut tail, progress) =
            (log.replay(log.select(query.or_everything(), None).await?), self.meter.part(0.0..0.7));
        let (start, mut events) = (tail.cursor().position, 0);
        let mut export = Export::new(format, BufWriter::new(&file)).map_err(scratch_error)?;
        while tail.ended().is_none() {
            let batches = tail.next_batches().await?;
            events += batches.iter().map(|batch| batch.events.len()).sum::<usize>();
            block_in_place(|| batches.into_iter().try_for_each(|batch| export.write(batch))).map_err(scratch_error)?;
            progress(tail.cursor().position - start, tail.head() - start);
        }
        block_in_place(|| export.finish()).map_err(scratch_error)?;

        let ending = format!("{format:?}").to_lowercase();
        let own_name = format!("exports/{}-{}-{}.{ending}", stamp(), self.run.name(), tail.head());
        self.send(&location, if path.is_empty() { &own_name } else { &path }, &file).await?;
        self.put("events", events);
        self.put("position", tail.cursor().position);
        Ok(())
    }

    pub(super) async fn delete(&self, artifact: &str) -> Result<()> {
        if artifact.trim_matches('/').trim().is_empty() {
            return Err(Error::invalid("artifact: is empty, which would delete the whole location"));
        }
        refuse_archive(artifact)?;
        self.put("deleted", self.location().await?.delete(artifact).await?);
        Ok(())
    }

    async fn send(&self, location: &Location, path: &str, file: &File) -> Result<()> {
        self.put("bytes", location.upload(path, file, &self.meter, &self.meter.part(0.7..1.0)).await?);
        self.put("path", path);
        self.put("url", format!("{location}/{}", path.trim_start_matches('/')));
        Ok(())
    }

    async fn fetch(&self, path: &str) -> Result<File> {
        let file = scratch(&self.engine.scratch_dir)?;
        self.location().await?.download(path, &file, &self.meter, &self.meter.part(0.0..0.3)).await?;
        Ok(file)
    }

    fn tell_of(&self, manifest: &Manifest) {
        self.put("position", manifest.position);
        self.put("hash", manifest.hash);
    }
}

/// Starts a file's name, so that names sort by time.
fn stamp() -> String {
    time::now().format("%Y-%m-%dT%H-%M-%SZ").to_string()
}

/// Those files may be the only copy of their batches.
fn refuse_archive(path: &str) -> Result<()> {
    if path.split('/').any(|part| part == segment::FOLDER) {
        return Err(Error::invalid(format!(
            "no part of the path may be {:?}, which holds the log's own",
            segment::FOLDER
        )));
    }
    Ok(())
}
