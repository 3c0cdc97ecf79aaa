//! Changing a group's size while AWS is slow, lags or fails.

use tidewater_aws::Aws;
use tidewater_provider::{ErrorKind, Instance, InstanceState, Provider};

use crate::script::*;

const UP: &str = "InService";
const NO_ID: &str = "Launching a new EC2 instance.";

/// The instances after the first `skip`.
async fn places(provider: &Aws, skip: usize) -> Vec<Instance> {
    provider.inventory().await.unwrap().instances.split_off(skip)
}

fn failure(instance: &Instance) -> Option<ErrorKind> {
    if let InstanceState::Failed(error) = &instance.state { Some(error.kind) } else { None }
}

#[tokio::test]
async fn a_failed_launch_shows_on_its_placeholder_which_is_withdrawn_once() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &["InService"]), workers(3, &["InService"])]);
    aws.on(RESIZE, [success(RESIZE, "")]);
    provider.launch(&up_to(3)).await.unwrap();
    assert_eq!(states(&provider).await[1..], [InstanceState::Placeholder, InstanceState::Placeholder]);

    aws.on(ACTIVITIES, [activities(&["Failed"])]);
    let failed = provider.inventory().await.unwrap().instances.remove(1);
    assert!(matches!(&failed.state, InstanceState::Failed(error) if error.kind == ErrorKind::OutOfStock), "{failed:?}");
    assert_eq!(failed.offering, "spot/a");

    aws.on(LIST, [workers(3, &["InService"]), workers(1, &["InService"])]);
    for _ in 0..2 {
        provider.terminate(&failed).await.unwrap();
    }
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["3", "1"]);
}

#[tokio::test]
async fn the_size_is_never_lowered_so_that_aws_picks_the_victim() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(2, &["InService", "Standby"])]);
    let placeholder = provider.inventory().await.unwrap().instances.remove(2);
    aws.on(ACTIVITIES, [activities(&["WaitingForInstanceId"]), activities(&["Successful"])]);
    assert_eq!(provider.terminate(&placeholder).await.unwrap_err().kind, ErrorKind::GroupQuota);
    aws.on(LIST, [workers(2, &["InService", "Standby", "Pending"])]);
    provider.terminate(&placeholder).await.unwrap();
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), [""; 0]);

    aws.on(TERMINATE, [success(TERMINATE, "")]);
    for (desired, present) in [(2, 2), (2, 3), (1, 1)] {
        pass(120).await;
        aws.on(LIST, [workers(desired, &vec!["InService"; present])]);
        provider.terminate(&member("i-workers-0")).await.unwrap();
    }
    assert_eq!(aws.sent(TERMINATE, "ShouldDecrementDesiredCapacity"), ["true", "false", "false"]);
}

#[tokio::test]
async fn no_place_fails_or_is_withdrawn_while_a_launch_is_missing_from_the_listing() {
    for status in ["PreInService", "Successful"] {
        let (aws, provider) = Script::start().await;
        aws.on(LIST, [workers(5, &[UP, UP])]);
        aws.on(RESIZE, [success(RESIZE, "")]);
        let place = places(&provider, 2).await.remove(2);
        aws.on(
            ACTIVITIES,
            [history(&[(NO_ID, "Failed", 0), ("Launching a new EC2 instance: i-workers-2", status, 0)])],
        );
        assert_eq!(places(&provider, 2).await.iter().filter_map(failure).count(), 0);
        assert!(provider.terminate(&place).await.is_err());
        assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), [""; 0]);

        aws.on(LIST, [workers(5, &[UP, UP, "Pending"])]);
        provider.terminate(&place).await.unwrap();
        assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["4"]);
    }
}

#[tokio::test]
async fn the_size_is_raised_again_for_an_instance_that_came_as_it_was_lowered() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(2, &[UP]), workers(2, &[UP]), workers(1, &[UP, "Pending"])]);
    aws.on(RESIZE, [success(RESIZE, "")]);
    provider.terminate(&places(&provider, 1).await[0]).await.unwrap();
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["1", "2"]);
}

#[tokio::test]
async fn an_open_launch_holds_back_neither_the_account_nor_its_withdrawal_for_ever() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(2, &[UP])]);
    aws.on(RESIZE, [success(RESIZE, "")]);
    let place = places(&provider, 1).await.remove(0);
    aws.on(ACTIVITIES, [history(&[(NO_ID, "WaitingForSpotInstanceId", 5)])]);
    let refusal = provider.terminate(&place).await.unwrap_err();
    assert_eq!((refusal.kind, refusal.retry_after), (ErrorKind::GroupQuota, None));

    aws.on(ACTIVITIES, [history(&[(NO_ID, "WaitingForSpotInstanceId", 900)])]);
    provider.terminate(&place).await.unwrap();
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["1"]);
}

#[tokio::test]
async fn all_failed_places_are_withdrawn_in_one_call() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(9, &[UP])]);
    aws.on(RESIZE, [success(RESIZE, "")]);
    provider.inventory().await.unwrap();
    aws.on(ACTIVITIES, [activities(&["Failed"])]);
    let failed = places(&provider, 1).await;
    let before = aws.calls();
    for place in &failed {
        provider.terminate(place).await.unwrap();
    }
    assert_eq!((failed.len(), aws.calls() - before), (8, 4));
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["1"]);
}

#[tokio::test]
async fn in_several_zones_a_failure_waits_for_a_retry_and_then_holds_back_the_group() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [edited(workers(1, &[]), "<member>a</member>", "<member>a</member><member>b</member>")]);
    provider.inventory().await.unwrap();
    aws.on(ACTIVITIES, [history(&[(NO_ID, "Failed", 0)])]);
    assert_eq!(states(&provider).await, [InstanceState::Placeholder]);
    aws.on(ACTIVITIES, [history(&[(NO_ID, "Failed", 0), (NO_ID, "Failed", 40)])]);
    assert_eq!(failure(&places(&provider, 0).await[0]), Some(ErrorKind::GroupQuota));
}

#[tokio::test]
async fn a_place_within_the_minimum_stays_failed_while_aws_keeps_trying() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &[])]);
    aws.on(ACTIVITIES, [history(&[(NO_ID, "Failed", 50)]), activities(&["InProgress"])]);
    let failed = places(&provider, 0).await;
    assert_eq!(failure(&failed[0]), Some(ErrorKind::OutOfStock));
    assert!(provider.terminate(&failed[0]).await.unwrap_err().message.contains("minimum"));
    assert_eq!(places(&provider, 0).await, failed);
}

#[tokio::test]
async fn groups_are_listed_and_shrink_without_their_activities() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(2, &[UP])]);
    aws.on(RESIZE, [success(RESIZE, "")]);
    aws.on(ACTIVITIES, [error(429, "Throttling", ""), error(403, "AccessDenied", "")]);
    provider.terminate(&places(&provider, 1).await[0]).await.unwrap();
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["1"]);
}

#[tokio::test]
async fn a_lagging_listing_turns_no_removal_into_a_replacement() {
    // The size may lag along with the instances, or not.
    for size_lags in [false, true] {
        let (aws, provider) = Script::start().await;
        aws.on(TERMINATE, [success(TERMINATE, "")]);
        for gone in 0..4 {
            aws.on(LIST, [workers(if size_lags { 6 } else { 6 - gone }, &[UP; 6])]);
            for _ in 0..2 {
                provider.terminate(&member(&format!("i-workers-{gone}"))).await.unwrap();
            }
        }
        assert_eq!(aws.sent(TERMINATE, "ShouldDecrementDesiredCapacity"), ["true"; 4]);
        let mut left = states(&provider).await;
        left.retain(|state| *state != InstanceState::Terminating);
        assert_eq!(left, [InstanceState::Running, InstanceState::Running]);
    }
}

#[tokio::test]
async fn an_order_counts_until_it_is_listed_or_long_overdue() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &[UP])]);
    aws.on(RESIZE, [success(RESIZE, "")]);
    let ordered = provider.launch(&up_to(3)).await.unwrap();
    assert_eq!(places(&provider, 1).await, ordered);
    pass(120).await;
    assert_eq!(places(&provider, 1).await, []);
}

#[tokio::test]
async fn an_unanswered_termination_that_the_activities_show_is_not_repeated() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(3, &[UP; 3])]);
    aws.on(TERMINATE, [error(500, "InternalFailure", "")]);
    assert_eq!(provider.terminate(&member("i-workers-0")).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    aws.on(ACTIVITIES, [history(&[("Terminating EC2 instance: i-workers-0", "InProgress", 0)])]);
    provider.terminate(&member("i-workers-0")).await.unwrap();
    assert_eq!(aws.sent(TERMINATE, "InstanceId").len(), 1);
}

#[tokio::test]
async fn a_group_is_scaled_if_its_weights_are_equal() {
    let weighted = |weights: [u32; 2]| {
        let overrides = weights.map(|weight| {
            format!(
                "<member><InstanceType>m5.large</InstanceType><WeightedCapacity>{weight}</WeightedCapacity></member>"
            )
        });
        let policy = format!("<LaunchTemplate><Overrides>{}</Overrides></LaunchTemplate>", overrides.concat());
        edited(
            workers(2, &[UP]),
            "<MinSize>",
            &format!("<MixedInstancesPolicy>{policy}</MixedInstancesPolicy><MinSize>"),
        )
    };
    let (aws, provider) = Script::start().await;
    aws.on(RESIZE, [success(RESIZE, "")]);
    aws.on(LIST, [weighted([2, 2])]);
    let group = provider.groups().await.unwrap().remove(0);
    assert_eq!((group.min, group.max, &group.offerings[0].disabled), (1, 4, &None));
    assert_eq!(provider.launch(&up_to(3)).await.unwrap().len(), 2);
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["6"]);

    aws.on(LIST, [weighted([2, 4])]);
    assert_eq!(provider.launch(&up_to(4)).await.unwrap_err().kind, ErrorKind::Misconfigured);
}
