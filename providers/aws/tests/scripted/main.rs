//! What AWS does and moto does not: paging, throttling, lag, lost replies and launches that fail. The replies are
//! scripted.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

mod descriptions;
mod drift;
mod nodes;
mod prices;
mod requests;
mod script;
mod sizes;
