//! The API's errors, sorted by what the core should do next.

use std::fmt;
use std::time::Duration;

use tidewater_provider::{ErrorKind, ProviderError};

use super::wire::Complaint;

const LIMIT_EXCEEDED: &str = "resource_limit_exceeded";
const MAINTENANCE: &str = "maintenance";

/// A failed request or action.
#[derive(Clone, Debug)]
pub struct ApiError {
    /// Hetzner's code, or nothing if the error is not its own.
    pub code: String,
    pub error: ProviderError,
}

impl ApiError {
    /// An error answer. The code decides, and the status only where the code is new to us.
    pub fn refusal(what: &str, status: u16, complaint: Complaint) -> Self {
        let kind = kind_of(&complaint).unwrap_or(match status {
            429 => ErrorKind::RateLimited,
            408 | 409 | 423 | 500.. => ErrorKind::OutcomeUnknown,
            _ => ErrorKind::Misconfigured,
        });
        let code = if complaint.code.is_empty() { format!("HTTP {status}") } else { complaint.code.clone() };
        let message = format!("{what}: {} ({code}){}", describe(&complaint), advice(&complaint.code));
        Self { code: complaint.code, error: ProviderError::new(kind, message) }
    }

    /// An action that ended in an error. One that gives no known reason may go better the next time.
    pub fn failed_action(command: &str, complaint: Complaint) -> Self {
        Self::refusal(&format!("Hetzner's action {command} failed"), 500, complaint)
    }

    pub fn kind(&self) -> ErrorKind {
        self.error.kind
    }

    /// Whether the same request may succeed a little later.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind(), ErrorKind::RateLimited | ErrorKind::OutcomeUnknown)
    }

    pub fn is_limit(&self) -> bool {
        self.code == LIMIT_EXCEEDED
    }

    /// The error as the answer to a create. Maintenance then means that another type or location should be tried.
    pub fn of_create(self) -> Self {
        if self.code == MAINTENANCE { self.with_kind(ErrorKind::OutOfStock) } else { self }
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.error.kind = kind;
        self
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.error.retry_after
    }
}

fn kind_of(complaint: &Complaint) -> Option<ErrorKind> {
    Some(match complaint.code.as_str() {
        "resource_unavailable" | "placement_error" | "no_space_left_in_location" => ErrorKind::OutOfStock,
        "invalid_input" if complaint.message.contains("unsupported location") => ErrorKind::OutOfStock,
        LIMIT_EXCEEDED => kind_of_limit(complaint),
        "ip_not_available" | "no_subnet_available" => ErrorKind::GroupQuota,
        "rate_limit_exceeded" => ErrorKind::RateLimited,
        // Maintenance may be of one location or host, so it pauses no other request.
        "service_error" | MAINTENANCE => ErrorKind::OutcomeUnknown,
        "protected" | "resource_locked" | "placement_group_member_limit_reached" => ErrorKind::Misconfigured,
        "networks_overlap" => ErrorKind::Misconfigured,
        _ => return None,
    })
}

/// One code stands for all of a project's limits, and only the words tell them apart. Shared and dedicated cores have
/// a limit each. One that we do not know is taken as narrow: that costs a refused request for each other offering,
/// where the opposite mistake would stop pools that could grow.
fn kind_of_limit(complaint: &Complaint) -> ErrorKind {
    let words = describe(complaint).to_lowercase().replace('_', " ");
    if words.contains("core") {
        ErrorKind::OfferingQuota
    } else if words.contains("placement group") {
        ErrorKind::GroupQuota
    } else if words.contains("server limit") || words.contains("primary ip") {
        ErrorKind::Quota
    } else {
        ErrorKind::OfferingQuota
    }
}

/// The message, with the names of the limits or fields that it is about. Values are left out: one may be user data.
fn describe(complaint: &Complaint) -> String {
    let entries = ["limits", "fields"].into_iter().filter_map(|key| complaint.details[key].as_array()).flatten();
    let names: Vec<&str> = entries.filter_map(|entry| entry["name"].as_str()).collect();
    let message = if complaint.message.is_empty() { "no reason given" } else { &complaint.message };
    if names.is_empty() { message.to_owned() } else { format!("{message} [{}]", names.join(", ")) }
}

fn advice(code: &str) -> &'static str {
    match code {
        "unauthorized" => "; set HCLOUD_TOKEN, token_env or token_file to a valid token of the project",
        "token_readonly" => "; use a token that may read and write",
        "ip_not_available" | "no_subnet_available" => "; free an address of the subnet, or use a larger one",
        LIMIT_EXCEEDED => "; ask Hetzner to raise the limit",
        "resource_locked" => "; ask Hetzner's support to unlock it",
        _ => "",
    }
}

impl From<ProviderError> for ApiError {
    fn from(error: ProviderError) -> Self {
        Self { code: String::new(), error }
    }
}

impl From<ApiError> for ProviderError {
    fn from(failure: ApiError) -> Self {
        failure.error
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
