//! Examples and properties of the simulator. Its agreement with the real scheduler is tested in the `tests` crate.

mod affinity;
mod build;
mod classes;
mod feed;
mod fuzz;
mod generate;
mod mutate;
mod nodes;
mod pinned;
mod properties;
mod requests;
mod scoring;
mod spread;
mod volumes;
mod wire;
