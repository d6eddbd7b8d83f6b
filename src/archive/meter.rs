//! How far a long piece of work has come, for whoever looks.

use std::ops::Range;
use std::sync::Mutex;

#[derive(Default)]
pub struct Meter(Mutex<Reading>);

#[derive(Clone, Copy, Default)]
pub struct Reading {
    /// From 0 to 1.
    pub done: f64,
    pub up: Transfer,
    pub down: Transfer,
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub done: u64,
    pub expected: u64,
}

impl Meter {
    pub fn read(&self) -> Reading {
        self.0.lock().map(|reading| *reading).unwrap_or_default()
    }

    pub fn update(&self, change: impl FnOnce(&mut Reading)) {
        _ = self.0.lock().map(|mut reading| change(&mut reading));
    }

    /// The [`Progress`](super::Progress) of a step that makes up this part of the whole.
    pub fn part(&self, part: Range<f64>) -> impl Fn(u64, u64) + Sync {
        move |done, all| {
            let share = (done as f64 / all.max(1) as f64).min(1.0);
            self.update(|reading| reading.done = part.start + (part.end - part.start) * share);
        }
    }
}
