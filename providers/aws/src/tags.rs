//! What a group's `node-template` tags and its EKS node group add to its template.

use tidewater_provider::{Effect, GroupOptions, NodeTemplate, Quantity, Taint, duration};

use crate::api::eks::{self, Nodegroup};

const PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";

/// Applies one tag, if it is a `node-template` tag. A malformed one changes nothing, and is named in the error.
pub fn apply(key: &str, value: &str, template: &mut NodeTemplate, options: &mut GroupOptions) -> Result<(), String> {
    let outcome = match key.strip_prefix(PREFIX).and_then(|rest| rest.split_once('/')) {
        Some((_, "")) => Err("the key ends before the name".to_owned()),
        Some(("label", name)) => {
            set_label(template, name, value);
            Ok(())
        }
        Some(("taint", name)) => parse_taint(name, value).map(|taint| set_taint(template, taint)),
        Some(("resources", name)) => set_resource(template, name, value),
        Some(("autoscaling-options", name)) => set_option(options, name, value.trim()),
        _ => Ok(()),
    };
    outcome.map_err(|problem| format!("tag {key}: {problem}"))
}

pub fn is_resource(key: &str) -> bool {
    key.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with("resources/"))
}

pub fn apply_nodegroup(nodegroup: &Nodegroup, template: &mut NodeTemplate) {
    if let Some(capacity_type) = &nodegroup.capacity_type {
        set_label(template, "eks.amazonaws.com/capacityType", capacity_type);
    }
    if nodegroup.ami_type.as_ref().is_some_and(|ami| ami.starts_with("WINDOWS")) {
        set_label(template, "kubernetes.io/os", "windows");
    }
    nodegroup.labels.iter().flatten().for_each(|(key, value)| set_label(template, key, value));
    for eks::Taint { key, value, effect } in nodegroup.taints.iter().flatten() {
        let effect = match effect {
            eks::Effect::NoSchedule => Effect::NoSchedule,
            eks::Effect::NoExecute => Effect::NoExecute,
            eks::Effect::PreferNoSchedule => Effect::PreferNoSchedule,
        };
        set_taint(template, Taint::new(key, value.as_deref().unwrap_or_default(), effect));
    }
}

fn set_label(template: &mut NodeTemplate, key: &str, value: &str) {
    template.labels.insert(key.to_owned(), value.to_owned());
    if matches!(key, "kubernetes.io/os" | "kubernetes.io/arch") {
        template.labels.insert(format!("beta.{key}"), value.to_owned());
    }
}

/// Widely copied examples give the effect alone, or spell it as the EKS API does.
fn parse_taint(key: &str, text: &str) -> Result<Taint, String> {
    let (value, effect) = text.trim().rsplit_once(':').unwrap_or(("", text.trim()));
    let effect = match effect {
        "NO_SCHEDULE" => Effect::NoSchedule,
        "NO_EXECUTE" => Effect::NoExecute,
        "PREFER_NO_SCHEDULE" => Effect::PreferNoSchedule,
        other => other.parse()?,
    };
    Ok(Taint::new(key, value, effect))
}

fn set_taint(template: &mut NodeTemplate, taint: Taint) {
    template.taints.retain(|other| (&other.key, other.effect) != (&taint.key, taint.effect));
    template.taints.push(taint);
}

/// The tag says what pods get, so nothing is reserved from it.
fn set_resource(template: &mut NodeTemplate, name: &str, text: &str) -> Result<(), String> {
    let amount = text.parse::<Quantity>().map_err(|error| error.to_string())?;
    if amount < Quantity::default() {
        return Err(format!("{text:?} is negative"));
    }
    template.capacity.insert(name.to_owned(), amount);
    template.allocatable.insert(name.to_owned(), amount);
    Ok(())
}

fn set_option(options: &mut GroupOptions, name: &str, text: &str) -> Result<(), String> {
    let fraction =
        || text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or(format!("{text:?} is not from 0 to 1"));
    let time = || duration::parse(text).map_err(|error| error.to_string());
    match name.to_lowercase().as_str() {
        "scaledownutilizationthreshold" => options.utilization_threshold = Some(fraction()?),
        "scaledowngpuutilizationthreshold" => options.gpu_utilization_threshold = Some(fraction()?),
        "scaledownunneededtime" => options.unneeded_time = Some(time()?),
        "scaledownunreadytime" => options.unready_time = Some(time()?),
        "maxnodeprovisiontime" => options.provision_time = Some(time()?),
        "ignoredaemonsetsutilization" => {
            options.ignore_daemon_sets_utilization = Some(match text.to_lowercase().as_str() {
                "true" | "t" | "1" => true,
                "false" | "f" | "0" => false,
                _ => return Err(format!("{text:?} is not true or false")),
            });
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_tag_is_named() {
        for (name, value) in [
            ("taint/gpu", "true"),
            ("taint/gpu", "true:noschedule"),
            ("resources/ephemeral-storage", "100GB"),
            ("resources/pods", "-1"),
            ("label/", "a"),
            ("autoscaling-options/scaledownutilizationthreshold", "50"),
            ("autoscaling-options/scaledownunneededtime", "10"),
            ("autoscaling-options/ignoredaemonsetsutilization", "maybe"),
        ] {
            let key = format!("{PREFIX}{name}");
            let problem = apply(&key, value, &mut NodeTemplate::default(), &mut GroupOptions::default()).unwrap_err();
            assert!(problem.contains(&key), "{problem}");
        }
    }
}
