//! Tidewater's planner, actors and Kubernetes edge.
