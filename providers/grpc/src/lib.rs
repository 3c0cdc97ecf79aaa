//! Tidewater's client for Cluster Autoscaler's externalgrpc providers.
