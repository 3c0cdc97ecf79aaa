//! Tidewater's planner, actors and Kubernetes edge.

mod actors;
mod builder;
mod clock;
pub mod cluster;
mod error;
mod event;
mod handle;
pub mod leader;
mod memory;
pub mod names;
mod observe;
pub mod permissions;
pub mod plan;
pub mod planner;
mod reload;
pub mod report;
pub mod settings;
mod situation;

pub use builder::Builder;
pub use clock::Clock;
pub use error::Error;
pub use event::{Event, Happening};
pub use handle::{Handle, Status};
pub use memory::{Memory, UnreadableState};
pub use observe::observe;
pub use plan::Plan;
pub use planner::{Candidate, Expander};
pub use reload::{Reload, ReloadError, Reloaded};
pub use settings::Settings;
pub use situation::{Account, InstanceRef, OpenOrder, Situation};
