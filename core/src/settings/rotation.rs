//! Settings for replacing nodes that are outdated, old or sick.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use tidewater_base::duration;

use super::Window;

const STATUSES: [&str; 3] = ["True", "False", "Unknown"];
/// The conditions that decide whether a node works at all.
const READINESS: [&str; 3] = ["Ready", "DiskPressure", "NetworkUnavailable"];

/// Which working nodes are replaced, and how fast.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rotation {
    /// Replace the nodes that are no longer as their group would make them.
    pub replace_outdated: bool,
    /// Replace the nodes whose instance is older than this.
    #[serde(with = "duration::optional")]
    pub max_node_age: Option<Duration>,
    /// Replace the nodes whose instance was made before this time.
    #[serde(deserialize_with = "optional_time")]
    pub created_before: Option<Timestamp>,
    /// Replace the nodes that have one of these.
    pub sicknesses: Vec<Sickness>,
    /// How many of a group's nodes are replaced at once, here and by consolidation.
    pub pace: Pace,
    /// When a replacement may begin, here and in consolidation. If empty, at any time.
    pub windows: Vec<Window>,
}

fn optional_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let parse = |text: String| {
        let problem = || format!("{text:?} is not a time with its offset, such as \"2027-01-04T09:00:00Z\"");
        text.parse().map_err(|_| serde::de::Error::custom(problem()))
    };
    Option::<String>::deserialize(deserializer)?.map(parse).transpose()
}

/// A count of nodes, such as `2`, or a share of a group, such as `10%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "CountOrText", into = "String")]
pub enum Pace {
    /// So many nodes.
    Nodes(u32),
    /// So many in a hundred, rounded up.
    Percent(u32),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a count such as 2 or a share such as \"10%\"")]
enum CountOrText {
    Count(u32),
    Text(String),
}

impl Pace {
    /// The nodes that it allows in a group of this size, which is at least one.
    pub fn nodes(self, size: u32) -> u32 {
        match self {
            Self::Nodes(count) => count.max(1),
            Self::Percent(share) => size.saturating_mul(share).div_ceil(100).max(1),
        }
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self::Nodes(1)
    }
}

impl FromStr for Pace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pace = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (1..=100).contains(share)).map(Self::Percent),
            None => text.trim().parse().ok().filter(|count| *count > 0).map(Self::Nodes),
        };
        pace.ok_or_else(|| format!("{text:?} is not a count from 1 up, or a share from 1% to 100%"))
    }
}

impl TryFrom<CountOrText> for Pace {
    type Error = String;

    fn try_from(given: CountOrText) -> Result<Self, String> {
        match given {
            CountOrText::Count(count) => count.to_string().parse(),
            CountOrText::Text(text) => text.parse(),
        }
    }
}

impl From<Pace> for String {
    fn from(pace: Pace) -> Self {
        match pace {
            Pace::Nodes(count) => count.to_string(),
            Pace::Percent(share) => format!("{share}%"),
        }
    }
}

/// A node condition that has had a status for too long: `KernelDeadlock=True:10m`. The status is `True` if left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sickness {
    /// The condition's type.
    pub condition: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// For how long.
    pub lasting: Duration,
}

impl Sickness {
    fn parse(text: &str) -> Option<Self> {
        let (state, lasting) = text.rsplit_once(':')?;
        let (condition, status) = state.split_once('=').unwrap_or((state, "True"));
        Some(Self {
            condition: Some(condition.trim()).filter(|name| !name.is_empty())?.to_owned(),
            status: STATUSES.into_iter().find(|known| known.eq_ignore_ascii_case(status.trim()))?.to_owned(),
            lasting: duration::parse(lasting.trim()).ok()?,
        })
    }
}

impl FromStr for Sickness {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sickness = Self::parse(text)
            .ok_or_else(|| format!("{text:?} is not a condition and a time, such as \"KernelDeadlock=True:10m\""))?;
        if READINESS.iter().any(|condition| sickness.condition.eq_ignore_ascii_case(condition)) {
            return Err(format!("{text:?}: such a node is unready, and goes after scale_down.unready_time"));
        }
        Ok(sickness)
    }
}

impl TryFrom<String> for Sickness {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Sickness> for String {
    fn from(sickness: Sickness) -> Self {
        sickness.to_string()
    }
}

impl fmt::Display for Sickness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.condition, self.status, duration::format(self.lasting))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_up_and_nothing_stops_a_rotation_altogether() {
        let nodes = |pace: &str, size| pace.parse::<Pace>().unwrap().nodes(size);
        assert_eq!([nodes("10%", 0), nodes("10%", 10), nodes("10%", 11), nodes("3", 2)], [1, 1, 2, 3]);
        for text in ["0", "0%", "101%", "-1", "1.5", ""] {
            assert!(text.parse::<Pace>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_sickness_reads_back_as_it_is_written() {
        let written = |text: &str| text.parse::<Sickness>().map(|sickness| sickness.to_string());
        assert_eq!(written("KernelDeadlock:600s").unwrap(), "KernelDeadlock=True:10m");
        assert_eq!(written("example.com/GpuReady = false : 1h").unwrap(), "example.com/GpuReady=False:1h");
        for text in ["KernelDeadlock", ":10m", "A=Maybe:10m", "Ready=False:10m"] {
            assert!(written(text).is_err(), "{text:?}");
        }
    }
}
