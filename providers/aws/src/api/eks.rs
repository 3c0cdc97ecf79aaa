//! The EKS API.

use std::collections::BTreeMap;

use aws_smithy_http::label::{EncodingStrategy, fmt_string};
use serde::Deserialize;
use tidewater_provider::ProviderError;

use super::{Api, Call, Content};
use crate::Service;

/// A managed node group. Any field may be null.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Nodegroup {
    pub capacity_type: Option<String>,
    pub ami_type: Option<String>,
    pub disk_size: Option<u32>,
    pub labels: Option<BTreeMap<String, String>>,
    pub taints: Option<Vec<Taint>>,
    pub tags: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Taint {
    pub key: String,
    pub value: Option<String>,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Effect {
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
}

#[derive(Deserialize)]
struct Reply {
    nodegroup: Nodegroup,
}

impl Api {
    pub async fn nodegroup(&self, cluster: &str, name: &str) -> Result<Nodegroup, ProviderError> {
        let [cluster, name] = [cluster, name].map(|segment| fmt_string(segment, EncodingStrategy::Default));
        let call = Call { service: Service::Eks, action: "DescribeNodegroup" };
        let body = self.read(call, Content::Path(format!("/clusters/{cluster}/node-groups/{name}"))).await?;
        let reply: Reply = serde_json::from_slice(&body).map_err(|_| call.unreadable())?;
        Ok(reply.nodegroup)
    }
}
