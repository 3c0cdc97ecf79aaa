//! Kubernetes quantities, taints and Go durations, shared by Tidewater's crates.
