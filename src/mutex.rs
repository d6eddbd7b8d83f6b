//! Locks for state that stays usable after a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes the lock, even if an earlier holder has panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
