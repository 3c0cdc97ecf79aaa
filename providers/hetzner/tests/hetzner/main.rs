//! The provider, as the core sees it, against the fake API on loopback.
#![allow(clippy::unwrap_used)]

mod budget;
mod cluster_autoscaler;
mod drift;
mod inventory;
mod launch;
mod lookups;
mod offerings;
mod placement;
mod scene;
mod settings_file;
