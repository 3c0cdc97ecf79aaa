//! Scale-up.

mod bursts;
mod coming;
mod expanders;
mod failures;
mod limits;
mod placement;
mod pods;
mod rollouts;
