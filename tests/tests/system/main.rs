//! Whole-system cases: the autoscaler's binary against a real control plane.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod clouds;
mod harness;
mod kube_cluster;
