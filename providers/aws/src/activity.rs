//! What a group's scaling activities say about the instances that it still owes.

use tidewater_provider::{ErrorKind, ProviderError, Timestamp};

use crate::api::autoscaling::{Activity, Asg};

/// After a failure, AWS tries a group's other zones. It is given this long to begin.
const RETRY_SECONDS: i64 = 30;
/// A launch that has shown no instance after this long is stuck, as when a Spot request is never met.
const LAUNCH_SECONDS: i64 = 600;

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
pub fn failure(activities: &[Activity], asg: &Asg, since: Timestamp, now: Timestamp) -> Option<ProviderError> {
    if is_launching(activities, asg, now) {
        return None;
    }
    // Some start times are whole seconds.
    let second = |launch: &Activity| launch.start_time.as_second();
    let last_success = launches(activities).filter(|launch| !has_failed(launch)).map(second).max();
    let from = since.as_second().max(last_success.unwrap_or(i64::MIN));
    let failed: Vec<_> = launches(activities).filter(|launch| has_failed(launch) && second(launch) >= from).collect();
    let latest = failed.iter().max_by_key(|launch| launch.start_time)?;
    let has_other_zones = asg.availability_zones.len() > 1;
    if has_other_zones && failed.iter().all(|launch| now.as_second() - second(launch) < RETRY_SECONDS) {
        return None;
    }
    let message = latest.status_message.to_lowercase();
    let kind =
        PHRASES.iter().find(|(phrase, _)| message.contains(phrase)).map_or(ErrorKind::OutOfStock, |(_, kind)| *kind);
    // AWS picks the zone, so an order for another of the group's offerings would be this same order again.
    let kind = if has_other_zones && kind != ErrorKind::Quota { ErrorKind::GroupQuota } else { kind };
    Some(ProviderError::new(kind, &latest.status_message))
}

/// Whether an instance is on its way that the group does not list yet, be it for lack of an ID or because of lag.
pub fn is_launching(activities: &[Activity], asg: &Asg, now: Timestamp) -> bool {
    let is_recent = |launch: &Activity| now.as_second() - launch.start_time.as_second() < LAUNCH_SECONDS;
    let is_unlisted = |launch: &Activity| match instance_of(launch) {
        Some(id) => !asg.lists(id) && !has_left(activities, id),
        None => launch.status_code != "Successful",
    };
    launches(activities).any(|launch| !has_failed(launch) && is_recent(launch) && is_unlisted(launch))
}

/// Whether the latest that has happened to this instance is something other than its launch.
pub fn has_left(activities: &[Activity], id: &str) -> bool {
    let own = activities.iter().filter(|activity| instance_of(activity) == Some(id) && !has_failed(activity));
    own.max_by_key(|activity| (activity.start_time, !is_launch(activity))).is_some_and(|latest| !is_launch(latest))
}

/// Descriptions end with it, as in `Launching a new EC2 instance: i-0123`.
fn instance_of(activity: &Activity) -> Option<&str> {
    activity.description.split([' ', '.', ',']).find(|word| word.starts_with("i-"))
}

fn launches(activities: &[Activity]) -> impl Iterator<Item = &Activity> {
    activities.iter().filter(|activity| is_launch(activity))
}

fn is_launch(Activity { description: text, .. }: &Activity) -> bool {
    (text.starts_with("Launching") || text.starts_with("Placing")) && !text.contains("into warm pool")
}

fn has_failed(activity: &Activity) -> bool {
    matches!(activity.status_code.as_str(), "Failed" | "Cancelled")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::autoscaling::Member;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn launch(status: &str, message: &str) -> Activity {
        let description = "Launching a new EC2 instance.".into();
        Activity { description, start_time: at(100), status_code: status.into(), status_message: message.into() }
    }

    /// Of a group in one zone that lists the instance `i-1`.
    fn failure(activities: &[Activity], since: Timestamp) -> Option<ProviderError> {
        let instances = vec![Member { instance_id: "i-1".into(), ..Member::default() }];
        super::failure(activities, &Asg { instances, ..Asg::default() }, since, at(102))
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
