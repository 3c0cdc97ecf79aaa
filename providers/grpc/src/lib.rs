//! A client for Cluster Autoscaler's `externalgrpc` protocol.
//!
//! Both generations of field numbers are spoken at once, over plaintext or mutual TLS.
//!
//! ```
//! use tidewater_grpc::{Grpc, Settings};
//!
//! let provider = Grpc::new(Settings::new("127.0.0.1:8086"))?;
//! # Ok::<(), tidewater_grpc::SettingsError>(())
//! ```

mod changes;
mod client;
mod group;
mod membership;
mod messages;
mod provider;
mod settings;
mod tls;

pub use provider::Grpc;
pub use settings::{ClusterAutoscalerFlags, Settings, SettingsError};
