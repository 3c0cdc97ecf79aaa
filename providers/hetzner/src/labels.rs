//! The labels that mark servers and placement groups, and Hetzner's rules for labels.

/// Names a server's pool. Cluster Autoscaler uses the same one, so either can adopt the other's servers.
pub const POOL_LABEL: &str = "hcloud/node-group";
/// Names the cluster that ordered a server.
pub const CLUSTER_LABEL: &str = "tidewater.dev/cluster";
/// Holds a salted digest of the user data that a server was ordered with, which the API never returns.
pub const USER_DATA_LABEL: &str = "tidewater.dev/user-data";

pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63
        && text.trim_matches(['-', '_', '.']) == text
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

pub fn is_label_key(text: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && is_label_value(name);
    match text.split_once('/') {
        Some((prefix, name)) => {
            prefix != "hetzner.cloud" && prefix.len() <= 253 && prefix.split('.').all(is_name) && is_name(name)
        }
        None => is_name(text),
    }
}
