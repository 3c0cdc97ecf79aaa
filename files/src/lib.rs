//! Clusters in files: Kubernetes [`Manifests`], and the [`Capture`] that `tidewater snapshot` writes.
//!
//! Its decoders are megabytes of code that the daemon never runs. In a crate of their own they lie together in the
//! program, and so stay out of its resident memory.

mod capture;
mod manifests;
mod text;

pub use capture::Capture;
pub use manifests::{Applied, Manifests, Target};
