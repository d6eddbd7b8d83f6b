//! Ties a child process to this one.

use std::process::Command;

use rustix::process::Signal;

/// Has the kernel send the child this signal if annals is killed. To the kernel, its parent is the
/// thread that spawns it, which must therefore outlive it.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the signal can only be requested by the child, between fork and exec")]
pub fn end_with_parent(command: &mut Command, signal: Signal) {
    use std::os::unix::process::CommandExt;
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(rustix::process::set_parent_process_death_signal(Some(signal))?)) };
}

#[cfg(not(target_os = "linux"))]
pub fn end_with_parent(_: &mut Command, _: Signal) {}
