//! The leader's chore that gives each declared View its table, and keeps a runner going for each table.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Declaration, Definition, MAX_VIEWS, Stored, stored};
use crate::error::{Error, Result};
use crate::event::batch::Cursor;
use crate::leader::chore::Chore;
use crate::leader::supervisor::Supervisor;
use crate::log::mirror::Mirror;
use crate::views::reader::SharedReader;
use crate::views::runner::Runner;
use crate::views::target::Target;
use crate::views::{Projection, Views};

pub const CHORE: &str = "views";
/// The shortest time between two rounds.
const ROUND_INTERVAL: Duration = Duration::from_millis(250);
/// How often a wait for the leader asks the database.
const WAIT_POLL: Duration = Duration::from_millis(20);

pub struct ViewSupervisor {
    views: Views,
    declared: Mirror<Declaration>,
    supervisor: Arc<Supervisor>,
    reader: Arc<SharedReader>,
    /// When the last round started, and the head of the log then.
    seen: (Instant, Cursor),
    /// `None` until the first round has looked which tables there are.
    running: Option<Vec<Running>>,
}

struct Running {
    target: Target,
    task: AbortOnDropHandle<Infallible>,
}

impl Chore for ViewSupervisor {
    fn name(&self) -> String {
        CHORE.to_owned()
    }

    fn run_once(&mut self) -> BoxFuture<'_, Result<()>> {
        self.tend().boxed()
    }

    fn wait(&mut self) -> BoxFuture<'_, ()> {
        async {
            let (started, head) = self.seen;
            let log_grows = async {
                self.views.log.head_moved(head).await;
                sleep_until(started + ROUND_INTERVAL).await;
            };
            tokio::select! {
                () = log_grows => {}
                () = self.views.replaced.notified() => {}
            }
        }
        .boxed()
    }
}

impl ViewSupervisor {
    pub(in crate::views) fn new(
        views: Views,
        declared: Mirror<Declaration>,
        supervisor: Arc<Supervisor>,
        reader: Arc<SharedReader>,
    ) -> Self {
        Self { views, declared, supervisor, reader, seen: (Instant::now(), Cursor::default()), running: None }
    }

    async fn tend(&mut self) -> Result<()> {
        let views = self.views.clone();
        self.seen = (Instant::now(), views.log.head());
        self.declared.refresh(&views.log).await?;
        let wanted = Vec::from_iter(self.declared.iter().filter_map(|it| views.definition_of(it)));
        if wanted.is_empty() && self.running.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        // One View that fails must not keep the others from their tables.
        let mut outcome = Ok(());
        let mut note = |name: &str, result: Result<()>| {
            outcome = outcome.clone().and(result.map_err(|error| error.about(name)));
        };
        let existing = stored(views.pool()).await?;
        for Stored { view, rebuilding, .. } in existing.iter().rev() {
            let definition =
                wanted.iter().find(|it| (&it.schema, &it.name) == (&view.definition.schema, &view.definition.name));
            if definition.is_none_or(|definition| *rebuilding && *definition != view.definition) {
                note(view.name(), views.drop_view(view, *rebuilding).await.map(drop));
            }
        }
        for (number, definition) in wanted.iter().enumerate() {
            let name = views.name_of_view(&definition.name);
            if number >= MAX_VIEWS {
                note(&name, Err(Error::conflict(format!("there can be at most {MAX_VIEWS} Views"))));
            } else if existing.iter().all(|it| it.view.definition != *definition) {
                note(&name, views.declare(definition).await);
            }
        }
        let existing = stored(views.pool()).await?;
        for view in views.lacking_sql_view(&existing).await? {
            note(view.name(), views.show_again(view).await);
        }
        self.replace_runners(existing).await;
        outcome
    }

    /// Stops the runners whose table has gone or has another part now, and starts those that are missing.
    async fn replace_runners(&mut self, stored: Vec<Stored>) {
        let targets =
            Vec::from_iter(stored.into_iter().map(|it| Target { projection: it.view, rebuilding: it.rebuilding }));
        let is_same =
            |a: &Target, b: &Target| (a.projection.version(), a.rebuilding) == (b.projection.version(), b.rebuilding);
        let running = self.running.get_or_insert_default();
        let is_stale = |it: &mut Running| !targets.iter().any(|target| is_same(target, &it.target));
        for Running { target, task } in Vec::from_iter(running.extract_if(.., is_stale)) {
            // It must have ended before its successor starts under the same name.
            task.abort();
            _ = task.await;
            if targets.iter().all(|other| other.name() != target.name()) {
                self.views.metrics.forget(target.name());
            }
        }
        for target in targets {
            if !running.iter().any(|it| is_same(&it.target, &target)) {
                let runner = Box::new(Runner::new(self.views.clone(), target.clone(), &self.reader));
                let supervisor = self.supervisor.clone();
                let task = AbortOnDropHandle::new(tokio::spawn(async move { supervisor.supervise(runner).await }));
                running.push(Running { target, task });
            }
        }
    }
}

impl Views {
    fn definition_of(&self, Declaration { name, spec }: &Declaration) -> Option<Definition> {
        Some(Definition { schema: self.settings.schema.clone(), name: name.clone(), spec: spec.clone()? })
    }

    /// Waits until users see a View as it is declared, with the log up to `position`, or until it is gone if it has no
    /// spec. Returns false if that takes until the deadline.
    pub async fn await_declaration(&self, declaration: &Declaration, position: u64, deadline: Instant) -> Result<bool> {
        let name = self.name_of_view(&declaration.name);
        let wanted = self.definition_of(declaration);
        loop {
            let all = stored(self.pool()).await?;
            let shown = all.iter().find(|it| it.view.name() == name).map(|it| &it.view.definition);
            if shown == wanted.as_ref()
                && (wanted.is_none() || self.slowest(&[&name], false, position, Duration::ZERO).await?.is_none())
            {
                return Ok(true);
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(WAIT_POLL).await;
        }
    }
}
