//! The `annals` command.

/// Appends allocate on one thread and free on another, which the system's allocator does slowly.
/// Transparent huge pages are off: they add a quarter to the server's memory, and nothing to its speed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    annals::internal::main()
}
