//! The protocol's messages, cut down to the fields in use. Messages with the same wire form share one type.
//!
//! Cluster Autoscaler 1.35 renumbered the fields that held Kubernetes types. Those that it dropped begin with `old_`.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct GroupId {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGroups {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<NodeGroup>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeGroup {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min_size: i32,
    #[prost(int32, tag = "3")]
    pub max_size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeQuestion {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeRef>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GroupOfNode {
    #[prost(message, optional, tag = "1")]
    pub group: Option<NodeGroup>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TargetSize {
    #[prost(int32, tag = "1")]
    pub size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resize {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeleteNodes {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeRef>,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeRef {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<Instance>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub status: Option<InstanceStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceStatus {
    #[prost(int32, tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error: Option<InstanceError>,
}

impl InstanceStatus {
    pub const CREATING: i32 = 2;
    pub const DELETING: i32 = 3;
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceError {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(int32, tag = "3")]
    pub class: i32,
}

impl InstanceError {
    pub const OUT_OF_RESOURCES: i32 = 1;
}

#[derive(Clone, PartialEq, Message)]
pub struct PriceRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeRef>,
    #[prost(message, optional, tag = "2")]
    pub old_start: Option<Seconds>,
    #[prost(message, optional, tag = "3")]
    pub old_end: Option<Seconds>,
    #[prost(message, optional, tag = "4")]
    pub start: Option<Seconds>,
    #[prost(message, optional, tag = "5")]
    pub end: Option<Seconds>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodePrice {
    #[prost(double, tag = "1")]
    pub price: f64,
}

/// Protobuf's `Timestamp` and `Duration`, and Kubernetes' `Time`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Seconds {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

/// Kubernetes' `Duration`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Nanoseconds {
    #[prost(int64, tag = "1")]
    pub nanos: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub defaults: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionsResponse {
    #[prost(message, optional, tag = "1")]
    pub options: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Options {
    #[prost(double, tag = "1")]
    pub utilization_threshold: f64,
    #[prost(double, tag = "2")]
    pub gpu_utilization_threshold: f64,
    #[prost(message, optional, tag = "3")]
    pub old_unneeded_time: Option<Nanoseconds>,
    #[prost(message, optional, tag = "4")]
    pub old_unready_time: Option<Nanoseconds>,
    #[prost(message, optional, tag = "5")]
    pub old_provision_time: Option<Nanoseconds>,
    #[prost(bool, tag = "6")]
    pub zero_or_max_scaling: bool,
    #[prost(bool, tag = "7")]
    pub ignore_daemon_sets_utilization: bool,
    #[prost(message, optional, tag = "8")]
    pub unneeded_time: Option<Seconds>,
    #[prost(message, optional, tag = "9")]
    pub unready_time: Option<Seconds>,
    #[prost(message, optional, tag = "10")]
    pub provision_time: Option<Seconds>,
}

/// The new field is declared as bytes, which on the wire is the same as the message that they encode.
#[derive(Clone, PartialEq, Message)]
pub struct Template {
    #[prost(message, optional, tag = "1")]
    pub old_node: Option<Node>,
    #[prost(message, optional, tag = "2")]
    pub node: Option<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<ObjectMeta>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<NodeSpec>,
    #[prost(message, optional, tag = "3")]
    pub status: Option<NodeStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ObjectMeta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeSpec {
    #[prost(string, tag = "3")]
    pub provider_id: String,
    #[prost(message, repeated, tag = "5")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Taint {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(string, tag = "3")]
    pub effect: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeStatus {
    #[prost(btree_map = "string, message", tag = "1")]
    pub capacity: BTreeMap<String, Quantity>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub allocatable: BTreeMap<String, Quantity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}
