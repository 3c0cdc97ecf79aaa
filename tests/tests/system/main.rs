//! Whole-system cases: the autoscaler's binary against a real control plane.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod clouds;
mod commands;
mod data_safety;
mod deploy;
mod faults;
mod founding;
mod harness;
mod installers;
mod isolation;
mod kube_cluster;
mod leadership;
mod permissions;
mod real_nodes;
mod reloading;
mod reporting;
mod rotation;
mod savings;
mod scale_down;
mod scale_up;
mod support;
mod surges;
mod switching;

/// The path of the program under test.
const TIDEWATER: &str = env!("CARGO_BIN_EXE_tidewater-under-test");
