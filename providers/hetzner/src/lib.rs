//! Tidewater's provider for Hetzner Cloud.
