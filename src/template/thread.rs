//! Templates are parsed and rendered on threads of their own. That keeps long work away from the async threads,
//! and gives the library's recursion a stack of a known size.

use std::thread::Builder;

use crate::error::{Error, Result};
use crate::event::limits::MIB;
use crate::work::{Abandoned, Workers};

/// Holds the deepest template that is allowed, even in a build that is not optimised.
const STACK_BYTES: usize = 16 * MIB;
/// Bounds the memory and the cores that all of a server's templates take together.
static RENDERERS: Workers = Workers::new(2);

/// Runs work that renders, in its turn. Dropping the future abandons it.
pub async fn run<T: Send + 'static>(work: impl FnOnce(&Abandoned) -> Result<T> + Send + 'static) -> Result<T> {
    RENDERERS.run(|abandoned| on_own_stack(|| work(abandoned))).await
}

/// Waits for the work. The library's parser panics on some templates that are cut short, which becomes an error.
pub fn on_own_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = Builder::new().name("template".to_owned()).stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|it| Error::unavailable(format!("cannot start a thread for the template: {it}")))?;
        thread.join().map_err(|_| Error::invalid("the template is malformed: its parser has given up"))?
    })
}
