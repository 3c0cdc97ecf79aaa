//! Scale-up.

mod coming;
mod expanders;
mod failures;
mod limits;
mod placement;
mod pods;
