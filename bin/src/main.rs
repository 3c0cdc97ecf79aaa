//! The `tidewater` program.

fn main() -> std::process::ExitCode {
    tidewater::main()
}
