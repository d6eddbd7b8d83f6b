//! The `annals` command.

/// Appends allocate on one thread and free on another, which the system's allocator does slowly.
/// Transparent huge pages are off: they add a quarter to the server's memory, and nothing to its speed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long the allocator keeps freed memory. With its default of a second, large requests raise the peak by a tenth.
const PURGE_DELAY_MS: std::ffi::c_long = 10;

#[expect(unsafe_code, reason = "the allocator's options have no safe interface")]
fn main() -> std::process::ExitCode {
    // SAFETY: No other thread exists yet, so none reads the option meanwhile.
    unsafe { mimalloc::sys::mi_option_set_default(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS) };
    annals::internal::main()
}
