//! Computations whose length a user's input decides: counted in [`Steps`], and run by [`Workers`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Semaphore;

use crate::error::{Error, Result};

/// What a computation may still do. It decides itself what counts as a step.
pub struct Steps {
    left: u64,
    abandoned: Option<Abandoned>,
}

/// The computation must stop: it has used all its steps, or nobody waits for it any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfSteps;

impl Steps {
    pub fn new(limit: u64) -> Self {
        Self { left: limit, abandoned: None }
    }

    /// Also runs out as soon as the work is abandoned.
    pub fn until(self, abandoned: &Abandoned) -> Self {
        Self { abandoned: Some(abandoned.clone()), ..self }
    }

    /// Pays for work that is about to be done.
    pub fn take(&mut self, steps: usize) -> Result<(), OutOfSteps> {
        self.left = self.left.checked_sub(steps as u64).ok_or(OutOfSteps)?;
        if self.abandoned.as_ref().is_some_and(Abandoned::is_set) { Err(OutOfSteps) } else { Ok(()) }
    }
}

/// Is set once nobody waits for the result of some work.
#[derive(Clone, Default)]
pub struct Abandoned(Arc<AtomicBool>);

impl Abandoned {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

struct AbandonOnDrop(Abandoned);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

/// Runs one kind of work off the async threads, a few jobs at a time and in the order of their arrival.
/// Each kind has its own `static`, so that a flood of one delays no other.
pub struct Workers(Semaphore);

impl Workers {
    pub const fn new(threads: usize) -> Self {
        Self(Semaphore::const_new(threads))
    }

    /// Dropping the future abandons the work, which should then end soon. A panic becomes an error.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce(&Abandoned) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread = self.0.acquire().await.expect("the semaphore is never closed");
        let abandoned = Abandoned::default();
        let _guard = AbandonOnDrop(abandoned.clone());
        let ended = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work(&abandoned)
        });
        ended.await.map_err(|error| Error::internal(format!("a worker has failed: {error}")))?
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn steps_run_out_at_their_limit() {
        let mut steps = Steps::new(10);
        assert_eq!([steps.take(4), steps.take(6), steps.take(1)], [Ok(()), Ok(()), Err(OutOfSteps)]);
    }

    #[tokio::test]
    async fn abandoned_work_stops_and_frees_its_thread() {
        static WORKERS: Workers = Workers::new(1);
        let (started, has_started) = oneshot::channel();
        let endless = WORKERS.run(move |abandoned| {
            let mut steps = Steps::new(u64::MAX).until(abandoned);
            started.send(()).unwrap();
            while steps.take(1).is_ok() {}
            Ok(())
        });
        tokio::select! {
            ended = endless => panic!("it has ended by itself: {ended:?}"),
            _ = has_started => {}
        }
        assert_eq!(WORKERS.run(|_| Ok(7)).await, Ok(7));
    }
}
