//! Paging, throttling, lost replies and credentials.

use axum::http::StatusCode;
use tidewater_aws::Settings;
use tidewater_provider::{ErrorKind, InstanceState, Provider};

use crate::script::*;

#[tokio::test]
async fn every_page_is_read_through_throttling() {
    let (aws, provider) = Script::start().await;
    aws.on(
        LIST,
        [
            page("a", 1, &["InService"], "x+/="),
            error(400, "Throttling", "Rate exceeded"),
            page("b", 1, &["Pending"], ""),
        ],
    );
    assert_eq!(states(&provider).await, [InstanceState::Running, InstanceState::Running]);
    assert_eq!(aws.sent(LIST, "NextToken"), ["", "x+/=", "x+/="]);

    // The one optional permission is asked for once.
    provider.inventory().await.unwrap();
    assert_eq!(aws.sent("DescribeInstances", "Action").len(), 1);
}

#[tokio::test]
async fn a_wait_that_aws_asks_for_is_handed_to_the_core() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [error(429, "Throttling", "Rate exceeded")]);
    assert_eq!(provider.inventory().await.unwrap_err().retry_after.map(|wait| wait.as_secs()), Some(40));
    assert_eq!(aws.sent(LIST, "Action").len(), 1);
}

#[tokio::test]
async fn one_odd_group_fails_no_listing_and_is_left_alone() {
    let (aws, provider) = Script::start().await;
    let odd = |next| (StatusCode::OK, page("workers", 1, &["InService"], next).1.replace("<MinSize>1", "<MinSize>-1"));
    aws.on(LIST, [odd("more"), page("b", 2, &["InService"], ""), odd("")]);
    aws.on(ACTIVITIES, [error(400, "ValidationError", "no such group")]);
    assert_eq!(states(&provider).await, [InstanceState::Running, InstanceState::Placeholder]);
    assert!(provider.terminate(&member("i-workers-0")).await.unwrap_err().message.contains("cannot read"));
}

#[tokio::test]
async fn a_listing_that_breaks_off_is_an_error() {
    let (aws, provider) = Script::start().await;
    let (_, whole) = workers(1, &["InService"]);
    let cut_short = whole.split_once("<Instances>").unwrap().0.to_owned();
    for broken in [error(400, "Throttling", ""), (StatusCode::OK, cut_short), (StatusCode::OK, "<html/>".into())] {
        aws.on(LIST, [page("a", 1, &["InService"], "more"), broken]);
        assert_eq!(provider.inventory().await.unwrap_err().kind, ErrorKind::RateLimited);
    }
    aws.on(LIST, [error(403, "AccessDenied", "not allowed")]);
    let denied = provider.inventory().await.unwrap_err();
    assert_eq!(denied.kind, ErrorKind::Misconfigured);
    assert_eq!(denied.message, "autoscaling:DescribeAutoScalingGroups failed: AccessDenied: not allowed");
}

#[tokio::test]
async fn a_change_whose_reply_is_lost_is_not_made_twice() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &["InService"]), workers(3, &["InService"])]);
    aws.on(RESIZE, [error(500, "InternalFailure", "")]);
    assert_eq!(provider.launch(&up_to(3)).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    provider.launch(&up_to(3)).await.unwrap();
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["3"]);

    aws.on(LIST, [workers(2, &["InService", "InService"]), workers(1, &["Terminating:Wait", "InService"])]);
    aws.on(TERMINATE, [error(503, "ServiceUnavailable", "")]);
    assert_eq!(provider.terminate(&member("i-workers-0")).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    provider.terminate(&member("i-workers-0")).await.unwrap();
    assert_eq!(aws.sent(TERMINATE, "InstanceId"), ["i-workers-0"]);
}

#[tokio::test]
async fn an_expired_token_is_renewed_and_a_quoted_one_is_hidden() {
    let role_arn = Some("arn:aws:iam::111111111111:role/autoscaler".into());
    let (aws, provider) = Script::start_with(Settings { role_arn, ..Settings::default() }).await;
    let credentials = "<Credentials><AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey>
        <SessionToken>hunter2</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>";
    aws.on("AssumeRole", [success("AssumeRole", credentials)]);
    aws.on(LIST, [workers(0, &[]), error(403, "ExpiredToken", ""), workers(0, &[])]);
    for renewals in [1, 2, 2] {
        provider.inventory().await.unwrap();
        assert_eq!(aws.sent("AssumeRole", "RoleSessionName"), vec!["tidewater"; renewals]);
    }
    aws.on(LIST, [error(403, "SignatureDoesNotMatch", "expected x-amz-security-token:hunter2")]);
    assert!(provider.inventory().await.unwrap_err().message.ends_with("x-amz-security-token:(hidden)"));
}
