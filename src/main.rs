//! The `annals` command.

fn main() -> std::process::ExitCode {
    annals::internal::main()
}
