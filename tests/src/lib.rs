//! Whole-system tests against a real control plane.
