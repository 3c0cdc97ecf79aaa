//! The `tidewater` program.

fn main() {}
