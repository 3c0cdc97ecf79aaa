//! Whole-system cases: the autoscaler's binary against a real control plane.

mod harness;
