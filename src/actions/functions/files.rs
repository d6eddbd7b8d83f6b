//! The functions that write, read and delete files in the action's Profile.

use std::fs::File;
use std::io::BufWriter;

use clap::ValueEnum;
use futures_util::TryStreamExt;
use tokio::task::block_in_place;

use super::{Work, argument};
use crate::actions::kanister::call;
use crate::api::snapshot::Manifest;
use crate::archive::export::{Export, Format};
use crate::archive::location::Location;
use crate::archive::snapshot::{self, Overwrite};
use crate::archive::{scratch, scratch_error, segment};
use crate::error::{Error, Result};
use crate::event::time;
use crate::filter::query::Query;
use crate::log::read::stream::Chunk;

impl Work {
    pub(super) async fn snapshot(&self, path: &str) -> Result<()> {
        let (location, file) = (self.location().await?, scratch(&self.engine.scratch_dir)?);
        refuse_archive(path)?;
        let (manifest, digest) =
            snapshot::save(&self.engine.log, &self.engine.projections, &file, &self.meter.part(0.0..0.7)).await?;
        let own_name = own_name(snapshot::FOLDER, manifest.position, "snap");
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
        let restored =
            snapshot::restore(&self.engine.log, &self.engine.projections, &file, "", Overwrite::OnlyIfFresh, &progress)
                .await?;
        self.tell_of(&restored.snapshot);
        Ok(())
    }

    pub(super) async fn export(&self, call::Export { path, format, query }: call::Export) -> Result<()> {
        let by_ending = path.rsplit_once('.').and_then(|(_, ending)| Format::from_str(ending, true).ok());
        let format = argument("format", &format, "ndjson, csv or parquet", |it| Format::from_str(it, true))?;
        let format = format.or(by_ending).unwrap_or(Format::Ndjson);
        let mut query = parse_query(&query)?;
        query.source = query.source.or(self.target.source.clone());
        refuse_archive(&path)?;

        let (log, location, file) = (&self.engine.log, self.location().await?, scratch(&self.engine.scratch_dir)?);
        let selection = log.select(query.or_everything(), None).await?;
        let start = selection.start.position;
        let head = selection.head;
        let progress = self.meter.part(0.0..0.7);
        let mut export = Export::new(format, BufWriter::new(&file)).map_err(scratch_error)?;
        let mut events = 0;
        let mut reached = start;
        let mut chunks = log.replay(selection).into_stream();
        while let Some(Chunk { batches, cursor }) = chunks.try_next().await? {
            events += batches.iter().map(|batch| batch.events.len()).sum::<usize>();
            block_in_place(|| batches.into_iter().try_for_each(|batch| export.write(batch))).map_err(scratch_error)?;
            reached = cursor.position;
            progress(reached - start, head - start);
        }
        block_in_place(|| export.finish()).map_err(scratch_error)?;

        let own_name = own_name("exports", head, &format!("{format:?}").to_lowercase());
        self.send(&location, if path.is_empty() { &own_name } else { &path }, &file).await?;
        self.put("events", events);
        self.put("position", reached);
        Ok(())
    }

    pub(super) async fn delete(&self, artifact: &str) -> Result<()> {
        // A template that ends in an option which is not set gives such a path.
        if artifact.trim().is_empty() || artifact.trim().ends_with('/') {
            return Err(Error::invalid("artifact: must not be empty or end in a slash"));
        }
        let location = self.location().await?;
        let paths = location.find(artifact).await?;
        paths.iter().try_for_each(|path| refuse_archive(path))?;
        location.delete(&paths).await?;
        self.put("deleted", paths.len());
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

/// Runs that start together must not share a file, or deleting one's would take the other's.
fn own_name(folder: &str, position: u64, ending: &str) -> String {
    let (time, random) = (time::now().format("%Y-%m-%dT%H-%M-%SZ"), uuid::Uuid::new_v4().as_fields().0);
    format!("{folder}/{time}-{position}-{random:08x}.{ending}")
}

/// Those files may be the only copy of their batches, through whichever Profile they are reached.
fn refuse_archive(path: &str) -> Result<()> {
    if segment::is_archived(path) {
        return Err(Error::invalid(
            "the path leads to files of a log's archive, which annals never replaces or deletes",
        ));
    }
    Ok(())
}

/// Like [`Query::from_str`], but its error quotes nothing.
fn parse_query(text: &str) -> Result<Query> {
    let mut query = Query::new();
    for (name, value) in url::form_urlencoded::parse(text.trim().as_bytes()) {
        let unknown = || Error::invalid(format!("query: takes only the parameters {}", Query::PARAMETERS.join(", ")));
        let name = Query::PARAMETERS.into_iter().find(|known| *known == name).ok_or_else(unknown)?;
        query
            .set(name, &value)
            .map_err(|_| Error::invalid(format!("query: its {name} is not one that a replay takes")))?;
    }
    Ok(query)
}
