//! The `tidewater` program, built again under another name for the tests to run.

fn main() -> std::process::ExitCode {
    tidewater::main()
}
