//! Telling the operator what could not be read, and what is lost by it.

use std::collections::BTreeMap;

use crate::api::Api;
use crate::api::autoscaling::Asg;

/// The gaps of the latest reading of the groups.
#[derive(Default)]
pub struct Gaps {
    /// `None` until its calls have been tried.
    of_account: Option<Vec<String>>,
    by_group: BTreeMap<String, Vec<String>>,
}

impl Gaps {
    /// Tries, once, the optional calls that describing the groups does not make.
    pub async fn try_other_calls(&mut self, api: &Api, groups: &[Asg]) {
        let (None, Some(first)) = (&self.of_account, groups.first()) else { return };
        let mut gaps = Vec::new();
        if let Err(error) = api.recent_activities(&first.name).await {
            gaps.push(format!(
                "a failed launch is noticed only when its provision time is over, and an order is withdrawn without a \
                 look at launches under way, since {error}"
            ));
        }
        // No instance has this ID, so the call is tried even where there is none yet.
        if let Err(error) = api.instances(&["i-00000000000000000"]).await {
            gaps.push(format!("a Node without an aws:// provider ID is not scaled down, since {error}"));
        }
        gaps.iter().for_each(|gap| tracing::warn!("{gap}"));
        self.of_account = Some(gaps);
    }

    /// Logs a group's gaps when their number changes. Their words may differ each time, with a request's ID.
    pub fn note(&mut self, by_group: BTreeMap<String, Vec<String>>) {
        let changed = by_group.iter().filter(|(group, own)| self.by_group.get(*group).map(Vec::len) != Some(own.len()));
        lines(changed).for_each(|line| tracing::warn!("{line}"));
        self.by_group = by_group;
    }

    pub fn all(&self) -> Vec<String> {
        self.of_account.iter().flatten().cloned().chain(lines(self.by_group.iter())).collect()
    }
}

/// Each gap once, after the groups that have it.
fn lines<'a>(by_group: impl Iterator<Item = (&'a String, &'a Vec<String>)>) -> impl Iterator<Item = String> {
    let mut by_gap: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (group, gaps) in by_group {
        gaps.iter().for_each(|gap| by_gap.entry(gap).or_default().push(group.as_str()));
    }
    by_gap.into_iter().map(|(gap, groups)| format!("{}: {gap}", groups.join(", ")))
}
