//! Tidewater's provider for AWS Auto Scaling groups.
