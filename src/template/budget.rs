//! What one rendering may spend. The library only limits the depth of calls, so the rest is counted here.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use gotmpl::TemplateError;

use crate::error::Error;
use crate::event::limits::MIB;
use crate::work::{Abandoned, Steps};

/// A step is about one word of a template. A line of text for each of 1,000 events takes some 50,000.
const MAX_STEPS: u64 = 2_000_000;
/// Text that a function reads or makes counts as steps. So all variables together hold at most 32 MB.
const BYTES_PER_STEP: usize = 16;
/// The arguments of one function, and its result. It is twice the largest resource.
const MAX_TEXT_BYTES: usize = 4 * MIB;
/// One rendered string.
const MAX_STRING_BYTES: usize = MIB;
/// All the strings of one rendering.
const MAX_OUTPUT_BYTES: usize = 4 * MIB;

/// It is shared by all the strings of one rendering, and by the functions that they call.
pub struct Budget {
    steps: Mutex<Steps>,
    output_bytes: AtomicUsize,
    abandoned: Abandoned,
}

impl Budget {
    /// Makes a budget that is used up as soon as the work is abandoned.
    pub fn until(abandoned: &Abandoned) -> Self {
        let steps = Mutex::new(Steps::new(MAX_STEPS).until(abandoned));
        Self { steps, output_bytes: AtomicUsize::new(0), abandoned: abandoned.clone() }
    }

    pub fn take_steps(&self, steps: usize) -> gotmpl::Result<()> {
        self.steps.lock().unwrap_or_else(PoisonError::into_inner).take(steps).map_err(|_| {
            if self.abandoned.is_set() {
                return carry(Error::conflict("the rendering was abandoned"));
            }
            carry(Error::too_large(format!("takes over {MAX_STEPS} steps, which is the limit")))
        })
    }

    pub fn take_bytes(&self, bytes: usize) -> gotmpl::Result<()> {
        self.take_steps(steps_for(bytes))
    }

    /// Pays for text that a function reads or makes.
    pub fn take_text(&self, function: &str, bytes: usize) -> gotmpl::Result<()> {
        Self::check_text(function, bytes)?;
        self.take_bytes(bytes)
    }

    pub fn check_text(function: &str, bytes: usize) -> gotmpl::Result<()> {
        if bytes > MAX_TEXT_BYTES {
            let limit = MAX_TEXT_BYTES / MIB;
            return Err(carry(Error::too_large(format!("{function} works on over {limit} MiB, which is the limit"))));
        }
        Ok(())
    }

    /// Returns the place to which one string is rendered.
    pub fn output(&self) -> Output<'_> {
        Output { budget: self, text: String::new() }
    }

    /// Explains why an [`Output`] took no more.
    pub fn overflow(&self) -> Error {
        if self.output_bytes.load(Ordering::Relaxed) > MAX_OUTPUT_BYTES {
            return Error::too_large(format!("its strings render to over {} MiB in all", MAX_OUTPUT_BYTES / MIB));
        }
        Error::too_large(format!("renders to over {} MiB", MAX_STRING_BYTES / MIB))
    }
}

pub fn steps_for(bytes: usize) -> usize {
    bytes / BYTES_PER_STEP
}

/// The only error of the library that can hold one of ours is that for I/O.
fn carry(error: Error) -> TemplateError {
    TemplateError::Io(io::Error::other(error))
}

pub struct Output<'a> {
    budget: &'a Budget,
    pub text: String,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.text.len() + text.len() > MAX_STRING_BYTES
            || self.budget.output_bytes.fetch_add(text.len(), Ordering::Relaxed) + text.len() > MAX_OUTPUT_BYTES
        {
            return Err(fmt::Error);
        }
        self.text.push_str(text);
        Ok(())
    }
}
