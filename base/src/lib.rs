//! Kubernetes quantities, taints, Go durations, and suggestions for mistyped names.
//!
//! Several crates need these, and none of them may depend on the others.

pub mod duration;
mod quantity;
pub mod spelling;
mod taint;

pub use quantity::{Quantity, QuantityError};
pub use taint::{Effect, Taint};
