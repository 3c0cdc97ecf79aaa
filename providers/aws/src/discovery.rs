//! Which Auto Scaling groups are ours.

use std::collections::BTreeMap;

use tidewater_provider::ProviderError;

use crate::Settings;
use crate::api::Api;
use crate::api::autoscaling::Asg;

/// Every group that is named or matches any one list of tags, in order of name.
pub async fn all(api: &Api, settings: &Settings) -> Result<Vec<Asg>, ProviderError> {
    let names: Vec<_> = settings.groups.iter().map(|group| group.name.as_str()).collect();
    let mut found = api.groups_named(&names).await?;
    for tags in &settings.discover {
        found.extend(api.groups_tagged(&split(tags)).await?);
    }
    let is_readable = |asg: &Asg| {
        asg.check_readable().inspect_err(|error| tracing::warn!("{error}, so it and its nodes are left alone")).is_ok()
    };
    let ours = found.into_iter().filter(|asg| is_ours(asg, settings)).filter(is_readable);
    Ok(ours.map(|asg| (asg.name.clone(), asg.in_instances())).collect::<BTreeMap<_, _>>().into_values().collect())
}

/// The group as it is now, unless it is gone or no longer ours.
pub async fn one(api: &Api, settings: &Settings, name: &str) -> Result<Option<Asg>, ProviderError> {
    let found = api.groups_named(&[name]).await?.into_iter().find(|asg| asg.name == name && is_ours(asg, settings));
    found.map(|asg| asg.check_readable().map(|()| asg.in_instances())).transpose()
}

fn is_ours(asg: &Asg, settings: &Settings) -> bool {
    let has = |(key, wanted): (&str, Option<&str>)| {
        asg.tag(key).is_some_and(|value| wanted.is_none_or(|wanted| wanted == value))
    };
    settings.groups.iter().any(|group| group.name == asg.name)
        || settings.discover.iter().any(|tags| split(tags).into_iter().all(has))
}

fn split(tags: &[String]) -> Vec<(&str, Option<&str>)> {
    let pairs = tags.iter().map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    pairs.map(|(key, value)| (key, Some(value).filter(|value| !value.is_empty()))).collect()
}
