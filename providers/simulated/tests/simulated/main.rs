//! Tests of the simulated cloud, and of the conformance suite on it.

mod cloud;
mod conformance;
