//! Describes a server's node group: its template, its price and its options.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewater_provider::{
    Group, GroupOptions, Launching, NodeTemplate, Offering, Price, ProviderError, Quantity, Taint, Timestamp,
};

use crate::client::{Client, Failure};
use crate::messages::{self, GroupId, Nanoseconds, Node, NodeGroup, NodeRef, Options, Seconds};

/// Servers that copy a live Node for their template copy these too, although a new node will not keep them.
const PASSING_TAINTS: [&str; 7] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
];

/// The group, with one offering of the same name. A server's refusal concerns this group alone.
pub(crate) async fn describe(client: &Client, listed: NodeGroup, currency: &str) -> Result<Group, ProviderError> {
    let NodeGroup { id, min_size, max_size } = listed;
    let (mut offering, options) = futures::try_join!(offering(client, &id, currency), options(client, &id))?;
    let limits = match (u32::try_from(min_size), u32::try_from(max_size)) {
        (_, Ok(max)) if options.zero_or_max_scaling => Err((max, "zeroOrMaxNodeScaling is not supported".to_owned())),
        (Ok(min), Ok(max)) if min <= max => Ok((min, max)),
        _ => Err((min_size.max(max_size).max(0) as u32, format!("{min_size} to {max_size} is not a range of sizes"))),
    };
    let (min, max) = limits.unwrap_or_else(|(size, problem)| {
        offering.disabled = Some(problem);
        (size, size)
    });
    Ok(Group { launching: Launching::BySize, options: overrides(&options), ..Group::new(id, min, max, offering) })
}

async fn offering(client: &Client, id: &str, currency: &str) -> Result<Offering, ProviderError> {
    let blank = Offering { id: id.to_owned(), ..Offering::default() };
    let reply = client.call_optional::<messages::Template>("NodeGroupTemplateNodeInfo", GroupId { id: id.into() });
    let node = match reply.await {
        Ok(reply) => reply.and_then(|template| template.node.or(template.old_node)),
        Err(failure) if failure.is_refusal() => {
            return Ok(Offering { disabled: Some(failure.of_read().message), ..blank });
        }
        Err(failure) => return Err(failure.of_read()),
    };
    let Some(node) = node else { return Ok(blank) };
    Ok(match template(node.clone()) {
        Ok(template) => Offering { template, price: price(client, node, currency).await?, ..blank },
        Err(problem) => Offering { disabled: Some(format!("the server's template is invalid: {problem}")), ..blank },
    })
}

fn template(node: Node) -> Result<NodeTemplate, String> {
    let mut labels = node.metadata.unwrap_or_default().labels;
    labels.remove("kubernetes.io/hostname");
    let lasting = |taint: &messages::Taint| !PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix));
    let taints = node.spec.unwrap_or_default().taints.into_iter().filter(lasting);
    let taints = taints.map(|taint| Ok(Taint::new(taint.key, taint.value, taint.effect.parse()?)));
    let status = node.status.unwrap_or_default();
    let mut capacity = quantities(status.capacity)?;
    let mut allocatable = quantities(status.allocatable)?;
    if allocatable.is_empty() {
        allocatable = capacity.clone();
    }
    for (resource, amount) in &allocatable {
        capacity.entry(resource.clone()).or_insert(*amount);
    }
    let taints = taints.collect::<Result<_, String>>()?;
    Ok(NodeTemplate { labels, taints, capacity, allocatable, ..NodeTemplate::default() })
}

fn quantities(amounts: BTreeMap<String, messages::Quantity>) -> Result<BTreeMap<String, Quantity>, String> {
    let parse = |(resource, amount): (String, messages::Quantity)| match amount.text.parse() {
        Ok(amount) => Ok((resource, amount)),
        Err(error) => Err(format!("{resource}: {error}")),
    };
    amounts.into_iter().map(parse).collect()
}

async fn price(client: &Client, node: Node, currency: &str) -> Result<Option<Price>, ProviderError> {
    let messages::ObjectMeta { name, labels, annotations } = node.metadata.unwrap_or_default();
    let node = Some(NodeRef { provider_id: node.spec.unwrap_or_default().provider_id, name, labels, annotations });
    let now = Timestamp::now().as_second();
    let [start, end] = [now, now + 3600].map(|seconds| Some(Seconds { seconds, nanos: 0 }));
    let request = messages::PriceRequest { node, old_start: start, old_end: end, start, end };
    let messages::NodePrice { price } = empty_if_refused(client.call("PricingNodePrice", request).await)?;
    Ok((price.is_finite() && price > 0.0).then(|| Price::hourly(price, currency)))
}

async fn options(client: &Client, id: &str) -> Result<Options, ProviderError> {
    // Zeros, so that defaults which come back unchanged override nothing. Go servers crash on absent durations.
    let (old, new) = (Some(Nanoseconds::default()), Some(Seconds::default()));
    let defaults = Options {
        old_unneeded_time: old,
        old_unready_time: old,
        old_provision_time: old,
        unneeded_time: new,
        unready_time: new,
        provision_time: new,
        ..Options::default()
    };
    let request = messages::OptionsRequest { id: id.to_owned(), defaults: Some(defaults) };
    let reply: messages::OptionsResponse = empty_if_refused(client.call("NodeGroupGetOptions", request).await)?;
    Ok(reply.options.unwrap_or_default())
}

/// Older servers answer the calls that they lack with any error, not only `Unimplemented`.
fn empty_if_refused<T: Default>(reply: Result<T, Failure>) -> Result<T, ProviderError> {
    reply.or_else(|failure| if failure.is_refusal() { Ok(T::default()) } else { Err(failure.of_read()) })
}

/// The protocol cannot tell zero from unset, and a wait of zero would remove nodes at once: zero overrides nothing.
fn overrides(options: &Options) -> GroupOptions {
    let fraction = |value: f64| (value > 0.0 && value <= 1.0).then_some(value);
    let duration = |new: Option<Seconds>, old: Option<Nanoseconds>| {
        let new =
            new.map(|Seconds { seconds, nanos }| seconds.saturating_mul(1_000_000_000).saturating_add(nanos.into()));
        let nanos = new.into_iter().chain(old.map(|old| old.nanos)).find(|nanos| *nanos > 0)?;
        Some(Duration::from_nanos(nanos.unsigned_abs()))
    };
    GroupOptions {
        utilization_threshold: fraction(options.utilization_threshold),
        gpu_utilization_threshold: fraction(options.gpu_utilization_threshold),
        ignore_daemon_sets_utilization: options.ignore_daemon_sets_utilization.then_some(true),
        unneeded_time: duration(options.unneeded_time, options.old_unneeded_time),
        unready_time: duration(options.unready_time, options.old_unready_time),
        provision_time: duration(options.provision_time, options.old_provision_time),
    }
}
