//! Keeps a local copy of one resource current.
//!
//! Two things move. The copy takes whatever is newest, from the poller or from the synchronizer's own
//! writes and refreshes. The handlers are told only what the poller gives, in its order. So a write is
//! read back at once, and still no handler hears of it before an earlier change.

mod poller;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use futures_util::stream::{self, Stream, StreamExt};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, oneshot};
use tokio_util::task::AbortOnDropHandle;

pub use self::poller::{IntervalPoller, LogPoller, Poller, Reading};
use super::{Applier, Client};
use crate::api::resource::Resource;
use crate::api::resource::apply::Operation;
use crate::api::resource::change::ChangeKind;
use crate::api::resource::id::{ResourceId, SECRET};
use crate::backoff::Backoff;
use crate::error::{Error, ErrorKind, Result};
use crate::mutex::lock;

/// A reader of the errors that falls further behind loses the oldest.
const KEPT_ERRORS: usize = 64;

type Handler = Arc<dyn Fn(&Resource) + Send + Sync>;

/// Makes [`Synchronizer`]s that share a client.
#[derive(Clone, Debug)]
pub struct SynchronizerManager {
    client: Client,
}

impl SynchronizerManager {
    /// A manager for this client's server.
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// For a Secret, with its values. That takes the capability `read-secret`.
    pub fn secret(&self, namespace: &str, name: &str) -> Result<Synchronizer> {
        Ok(self.resource(ResourceId::new(SECRET, namespace, name)?))
    }

    /// For a resource of any kind.
    pub fn resource(&self, id: ResourceId) -> Synchronizer {
        let shared =
            Shared { copy: Mutex::default(), handlers: Mutex::default(), errors: broadcast::Sender::new(KEPT_ERRORS) };
        let (client, poller) = (self.client.clone(), Arc::new(LogPoller));
        Synchronizer { client, id, poller, shared: Arc::new(shared), task: Mutex::default() }
    }
}

/// A local copy of one resource, which stays current from [`start`](Self::start) until it is dropped.
///
/// ```no_run
/// # async fn example(client: annals::Client) -> annals::Result<()> {
/// let key = annals::SynchronizerManager::new(client).secret("default", "signing-key")?;
/// key.on_modified(|secret| println!("rotated to version {:?}", secret.version()));
/// key.start().await?;
/// let bytes = key.get().and_then(|secret| secret.data("key"));
/// # Ok(())
/// # }
/// ```
pub struct Synchronizer {
    client: Client,
    id: ResourceId,
    poller: Arc<dyn Poller>,
    shared: Arc<Shared>,
    task: Mutex<Option<AbortOnDropHandle<()>>>,
}

struct Shared {
    copy: Mutex<Reading>,
    handlers: Mutex<Vec<(ChangeKind, Handler)>>,
    errors: broadcast::Sender<Error>,
}

impl Synchronizer {
    /// Replaces the [`LogPoller`]. It counts from [`start`](Self::start).
    pub fn with_poller(self, poller: impl Poller) -> Self {
        Self { poller: Arc::new(poller), ..self }
    }

    /// `<name>-<namespace>`
    pub fn name(&self) -> String {
        format!("{}-{}", self.id.name(), self.id.namespace())
    }

    /// Calls `handler` when the resource comes to exist, or does at the first reading.
    ///
    /// Handlers run one at a time, in the order in which they were given, and must not block. By then
    /// [`get`](Self::get) gives what they are told of, or something newer.
    pub fn on_added(&self, handler: impl Fn(&Resource) + Send + Sync + 'static) {
        lock(&self.shared.handlers).push((ChangeKind::Added, Arc::new(handler)));
    }

    /// Calls `handler` with each new version, including those that this synchronizer wrote.
    pub fn on_modified(&self, handler: impl Fn(&Resource) + Send + Sync + 'static) {
        lock(&self.shared.handlers).push((ChangeKind::Modified, Arc::new(handler)));
    }

    /// Calls `handler` with the last version when the resource is deleted.
    pub fn on_deleted(&self, handler: impl Fn(&Resource) + Send + Sync + 'static) {
        lock(&self.shared.handlers).push((ChangeKind::Deleted, Arc::new(handler)));
    }

    /// What goes wrong in the background from now on. The synchronizer outlives each error, and the
    /// stream ends when it is dropped.
    pub fn errors(&self) -> impl Stream<Item = Error> + Send + Unpin + use<> {
        let next = async |mut errors: broadcast::Receiver<Error>| loop {
            match errors.recv().await {
                Ok(error) => return Some((error, errors)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        };
        stream::unfold(self.shared.errors.subscribe(), next).boxed()
    }

    /// Starts to follow the resource, and returns once the first reading is in the copy and has been
    /// handled. If that fails, it gives the error, and keeps trying in the background. A second call
    /// does nothing.
    pub async fn start(&self) -> Result<()> {
        let (first, outcome) = oneshot::channel();
        lock(&self.task).get_or_insert_with(|| {
            let (poller, client, id) = (self.poller.clone(), self.client.clone(), self.id.clone());
            AbortOnDropHandle::new(tokio::spawn(self.shared.clone().follow(poller, client, id, first)))
        });
        outcome.await.unwrap_or(Ok(()))
    }

    /// The local copy. It asks no server.
    pub fn get(&self) -> Option<Resource> {
        lock(&self.shared.copy).resource.clone()
    }

    /// Brings the copy up to date now. It calls no handler, and keeps none from being called.
    pub async fn refresh(&self) -> Result<Option<Resource>> {
        self.shared.take(Reading::fetch(&self.client, &self.id).await?);
        Ok(self.get())
    }

    /// Creates the resource. It is a [conflict](crate::ErrorKind::Conflict) if it exists.
    pub async fn create(&self, resource: Resource) -> Result<()> {
        self.write(self.client.applier().queue(Operation::Create(resource))).await
    }

    /// Replaces the resource, which must exist. If this one has a [version](Resource::version), as the
    /// copy does, it is a [conflict](crate::ErrorKind::Conflict) unless that is the stored one.
    pub async fn update(&self, resource: Resource) -> Result<()> {
        self.write(self.client.applier().queue(Operation::Replace(resource))).await
    }

    /// Deletes the resource, if it exists.
    pub async fn delete(&self) -> Result<()> {
        self.write(self.client.applier().delete(&self.id)).await
    }

    async fn write(&self, applier: Applier) -> Result<()> {
        if let Some(other) = applier.request.operations.iter().map(Operation::id).find(|id| **id != self.id) {
            return Err(Error::invalid(format!("this synchronizer is for {}, not {other}", self.id)));
        }
        let mut applied = applier.run().await?;
        let mut resource = applied.results.pop().and_then(|effect| effect.resource);
        // The write has succeeded, and a server that restarts just now must not make it seem otherwise.
        let mut backoff = Backoff::bounded();
        while let Some(written) = &resource {
            match self.client.reveal(written.clone()).await {
                Ok(revealed) => {
                    resource = Some(revealed);
                    break;
                }
                Err(error) => backoff.after(error).await.map_err(|it| it.about("it is written, but cannot be read"))?,
            }
        }
        self.shared.take(Reading { position: applied.position, resource });
        Ok(())
    }
}

impl Shared {
    async fn follow(
        self: Arc<Self>,
        poller: Arc<dyn Poller>,
        client: Client,
        id: ResourceId,
        first: oneshot::Sender<Result<()>>,
    ) {
        let (mut told, mut first, mut backoff) = (Reading::default(), Some(first), Backoff::endless());
        loop {
            let mut readings = poller.poll(client.clone(), id.clone());
            while let Some(reading) = readings.next().await {
                let outcome = reading.map(|reading| self.tell(&mut told, reading));
                if let Some(first) = first.take() {
                    _ = first.send(outcome.clone());
                }
                match outcome {
                    Ok(()) => backoff = Backoff::endless(),
                    Err(error) => {
                        if error.kind() == ErrorKind::Replaced {
                            lock(&self.copy).position = 0;
                        }
                        _ = self.errors.send(error);
                        backoff.pause().await;
                    }
                }
            }
            backoff.pause().await;
        }
    }

    /// Tells the handlers how the reading differs from the one that they were `told` of before.
    fn tell(&self, told: &mut Reading, reading: Reading) {
        // Positions only fall when the log has been replaced.
        if reading.position < told.position {
            *lock(&self.copy) = Reading::default();
        }
        self.take(reading.clone());
        match (std::mem::replace(told, reading).resource, &told.resource) {
            (Some(before), Some(after)) if before == *after => {}
            (Some(before), Some(after)) if before.uid() == after.uid() => self.call(ChangeKind::Modified, after),
            (before, after) => {
                before.iter().for_each(|before| self.call(ChangeKind::Deleted, before));
                after.iter().for_each(|after| self.call(ChangeKind::Added, after));
            }
        }
    }

    fn call(&self, change: ChangeKind, resource: &Resource) {
        let handlers = lock(&self.handlers).clone();
        for (_, handler) in handlers.iter().filter(|(wanted, _)| *wanted == change) {
            if catch_unwind(AssertUnwindSafe(|| handler(resource))).is_err() {
                _ = self.errors.send(Error::internal(format!("a handler of {} has panicked", resource.id())));
            }
        }
    }

    fn take(&self, reading: Reading) {
        let mut copy = lock(&self.copy);
        if reading.position >= copy.position {
            *copy = reading;
        }
    }
}

impl std::fmt::Debug for Synchronizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Synchronizer").field(&self.id).finish()
    }
}
