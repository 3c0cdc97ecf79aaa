//! A harness that runs an autoscaler against a real Kubernetes control plane on loopback.
//!
//! Everything here is synchronous and panics when it fails, so that a test reads as a plain list of steps.
//! `docs/testing.md` is the guide.

pub mod control_plane;
pub mod port;
pub mod process;
pub mod runtime;
pub mod tool;
pub mod wait;
