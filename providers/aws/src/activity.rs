//! What a group's scaling activities say about the instances that it still owes.

use tidewater_provider::{ErrorKind, ProviderError, Timestamp};

use crate::api::autoscaling::Activity;

/// AWS gives only prose. The first of these that the message has, in lower case, decides.
///
/// Limits on cores and Spot instances hold for one family or market, so other offerings can still be had. A message
/// that is not listed counts as out of stock.
const PHRASES: [(&str, ErrorKind); 15] = [
    ("vcpu limit", ErrorKind::OfferingQuota),
    ("max spot instance count", ErrorKind::OfferingQuota),
    ("free addresses", ErrorKind::GroupQuota),
    ("volumelimitexceeded", ErrorKind::Quota),
    ("pendingverification", ErrorKind::Quota),
    ("account is currently blocked", ErrorKind::Quota),
    ("availability zone", ErrorKind::OutOfStock),
    ("capacity", ErrorKind::OutOfStock),
    ("does not exist", ErrorKind::Misconfigured),
    ("not found", ErrorKind::Misconfigured),
    ("not authorized", ErrorKind::Misconfigured),
    ("invalid", ErrorKind::Misconfigured),
    ("does not match", ErrorKind::Misconfigured),
    ("not supported", ErrorKind::Misconfigured),
    ("client error on launch", ErrorKind::Misconfigured),
];

/// Why the group gave up on an instance that it was asked for at `since`, if it has.
pub fn failure(activities: &[Activity], since: Timestamp) -> Option<ProviderError> {
    if is_launching(activities) {
        return None;
    }
    let failed = launches(activities).filter(|launch| has_failed(launch));
    // Some start times are whole seconds.
    let latest = failed
        .filter(|launch| launch.start_time.as_second() >= since.as_second())
        .max_by_key(|launch| launch.start_time)?;
    let message = latest.status_message.to_lowercase();
    let kind =
        PHRASES.iter().find(|(phrase, _)| message.contains(phrase)).map_or(ErrorKind::OutOfStock, |(_, kind)| *kind);
    Some(ProviderError::new(kind, &latest.status_message))
}

/// Whether an instance is on its way that has no ID yet, and so is not listed.
pub fn is_launching(activities: &[Activity]) -> bool {
    let is_open = |launch: &Activity| !has_failed(launch) && launch.status_code != "Successful";
    launches(activities).any(|launch| is_open(launch) && !launch.description.contains(": i-"))
}

fn launches(activities: &[Activity]) -> impl Iterator<Item = &Activity> {
    let is_launch =
        |text: &str| (text.starts_with("Launching") || text.starts_with("Placing")) && !text.contains("into warm pool");
    activities.iter().filter(move |activity| is_launch(&activity.description))
}

fn has_failed(activity: &Activity) -> bool {
    matches!(activity.status_code.as_str(), "Failed" | "Cancelled")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn launch(status: &str, message: &str) -> Activity {
        let description = "Launching a new EC2 instance.".into();
        Activity { description, start_time: at(100), status_code: status.into(), status_message: message.into() }
    }

    #[test]
    fn messages_get_the_kind_that_says_what_to_do() {
        for (message, kind) in [
            ("We currently do not have sufficient m5.large capacity in the Availability Zone", ErrorKind::OutOfStock),
            ("InvalidFleetConfiguration - not supported in your requested Availability Zone", ErrorKind::OutOfStock),
            ("Max spot instance count exceeded. Launching EC2 instance failed.", ErrorKind::OfferingQuota),
            ("You have requested more vCPU capacity than your current vCPU limit of 32", ErrorKind::OfferingQuota),
            ("There are not enough free addresses in subnet 'subnet-1'", ErrorKind::GroupQuota),
            ("Client.VolumeLimitExceeded: Volume limit exceeded", ErrorKind::Quota),
            ("The image id '[ami-1]' does not exist. Launching EC2 instance failed.", ErrorKind::Misconfigured),
        ] {
            assert_eq!(failure(&[launch("Failed", message)], at(100)), Some(ProviderError::new(kind, message)));
        }
    }

    #[test]
    fn only_a_finished_launch_since_the_order_counts() {
        let failed = launch("Failed", "no");
        let termination = Activity { description: "Terminating EC2 instance: i-1".into(), ..failed.clone() };
        let booting =
            Activity { description: "Launching a new EC2 instance: i-1".into(), ..launch("PreInService", "") };
        assert_eq!(failure(std::slice::from_ref(&failed), at(101)), None);
        assert_eq!(failure(&[termination], at(0)), None);
        assert_eq!(failure(&[launch("WaitingForInstanceId", ""), failed.clone()], at(0)), None);
        assert!(failure(&[booting, failed], at(0)).is_some());
    }
}
