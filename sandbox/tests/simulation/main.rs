//! The real actors on virtual time, under faults: named scenarios, and seeded random ones. See docs/guarantees.md.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as the test may")]

mod random;
mod rig;
mod scenarios;
