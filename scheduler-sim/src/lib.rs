//! A fast model of kube-scheduler's filters, and node packing on top of it.

mod key;
mod labels;
mod requests;
mod resources;
pub mod wire;

pub use key::Key;
pub use labels::Labels;
pub use resources::{Resources, human_amount};
