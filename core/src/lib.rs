//! Tidewater's planner, actors and Kubernetes edge.

mod clock;
pub mod cluster;
mod event;
pub mod leader;
mod memory;
pub mod names;
pub mod permissions;
pub mod plan;
pub mod report;
pub mod settings;
mod situation;
pub mod virtual_time;

pub use clock::Clock;
pub use event::{Event, Happening};
pub use memory::{Memory, UnreadableState};
pub use plan::Plan;
pub use settings::Settings;
pub use situation::{Account, InstanceRef, OpenOrder, Situation};
