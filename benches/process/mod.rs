//! What Linux says of a server's memory.

use crate::support::Server;

/// The most that the server has held since it started.
pub fn peak_megabytes(server: &Server) -> u64 {
    bytes(server, "VmHWM") / 1_000_000
}

/// A line of the process's status, such as `VmRSS`.
pub fn bytes(server: &Server, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_pid())).unwrap();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?[1..].trim().strip_suffix(" kB"));
    kibibytes.unwrap().parse::<u64>().unwrap() * 1024
}
