//! Kubernetes quantities, taints and Go durations.
//!
//! The simulator and the providers both need these, and neither may depend on the other.

pub mod duration;
mod quantity;
mod taint;

pub use quantity::{Quantity, QuantityError};
pub use taint::{Effect, Taint};
