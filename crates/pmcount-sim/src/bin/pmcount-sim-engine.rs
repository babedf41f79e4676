//! The engine and nothing else, for programs that cannot be their own.

fn main() -> std::process::ExitCode {
    pmcount_sim::enter();
    eprintln!("This program is started by pmcount's simulator. To simulate a command, run `pmcount simulate`.");
    125.into()
}
