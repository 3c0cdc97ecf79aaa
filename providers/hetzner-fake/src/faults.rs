//! What a test can make go wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

/// An error answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status.
    pub status: u16,
    /// The API's error code. If it is empty, the answer has no JSON body, like a gateway's.
    pub code: String,
    /// The API's error message.
    pub message: String,
}

impl Refusal {
    /// Any error.
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.to_owned(), message: message.into() }
    }

    /// The answer when the project's budget is spent.
    pub fn rate_limited() -> Self {
        Self::new(429, "rate_limit_exceeded", "too many requests this hour")
    }

    /// The answer when the API is down.
    pub fn unavailable() -> Self {
        Self::new(503, "unavailable", "the service is down")
    }

    pub(crate) fn not_found(what: &str) -> Self {
        Self::new(404, "not_found", format!("no such entry in {what}"))
    }

    pub(crate) fn invalid(field: &str) -> Self {
        Self::new(422, "invalid_input", format!("invalid input in field '{field}'"))
    }
}

/// The faults in force. Counts go down as they strike.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// Types and locations whose orders are refused.
    pub sold_out: BTreeSet<(String, String)>,
    /// Types and locations whose orders are accepted, and fail in the action. The dead server stays.
    pub sold_out_in_action: BTreeSet<(String, String)>,
    /// Types and locations that are still listed with a price, but can no longer be ordered.
    pub retired: BTreeSet<(String, String)>,
    /// The account's quota of servers.
    pub server_limit: Option<usize>,
    /// Types for whose cores the account's quota has no room.
    pub over_core_quota: BTreeSet<String>,
    /// How many servers a subnet has addresses for.
    pub subnet_limit: Option<usize>,
    /// The `Retry-After` header of every error answer, in seconds.
    pub retry_after: Option<u32>,
    /// Fields that replace the real ones in every entry of this name that is read.
    pub odd_entries: Vec<(String, Value)>,
    /// How many servers a network takes, if not 100.
    pub network_limit: Option<usize>,
    /// Placement groups that refuse a new member however few they list.
    pub full_placement_groups: BTreeSet<u64>,
    /// Orders that make their server and then answer 502.
    pub lost_create_replies: u32,
    /// Create actions that fail for no stated reason. The dead server stays.
    pub failing_creates: u32,
    /// Start actions that fail and leave the server off.
    pub failing_starts: u32,
    /// Delete actions that fail and leave the server in place.
    pub failing_deletes: u32,
    /// How long each new action takes.
    pub action_time: Duration,
    /// How long each answer takes to arrive, after the request has had its effect.
    pub latency: Duration,
    /// The tokens that are valid, if not just the usual one.
    pub tokens: Option<Vec<String>>,
    /// The answer to every request.
    pub outage: Option<Refusal>,
    /// Answers given once each, to the next request whose method and path contain the text, such as `/poweron`.
    pub refuse_once: Vec<(String, Refusal)>,
    /// Servers that somebody deletes just after the next first page of servers, which shifts the later pages.
    pub page_drift: Vec<u64>,
}

impl Faults {
    /// Refuses orders for this type in this location.
    pub fn sell_out(&mut self, server_type: &str, location: &str) {
        self.sold_out.insert((server_type.to_owned(), location.to_owned()));
    }

    /// Lets orders for this type in this location fail in their action.
    pub fn sell_out_in_action(&mut self, server_type: &str, location: &str) {
        self.sold_out_in_action.insert((server_type.to_owned(), location.to_owned()));
    }

    /// Applies `odd_entries` to an answer, whether it has one entry or a list of them.
    pub(crate) fn distort(&self, mut answer: Value) -> Value {
        for field in answer.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
            let entries = match field {
                Value::Array(entries) => entries.as_mut_slice(),
                entry => std::slice::from_mut(entry),
            };
            for (name, fields) in &self.odd_entries {
                let odd = entries.iter_mut().filter(|entry| entry["name"] == *name).filter_map(Value::as_object_mut);
                odd.for_each(|entry| entry.extend(fields.as_object().cloned().unwrap_or_default()));
            }
        }
        answer
    }

    /// Ends every stock-out.
    pub fn restock(&mut self) {
        self.sold_out.clear();
        self.sold_out_in_action.clear();
    }
}

/// Whether a counted fault strikes now.
pub fn strikes(count: &mut u32) -> bool {
    let struck = *count > 0;
    *count -= u32::from(struck);
    struck
}
