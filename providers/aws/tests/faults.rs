//! What AWS does and moto does not: paging, throttling, lost replies and launches that fail. The replies are scripted.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic as the tests do")]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::StatusCode;
use tidewater_aws::{Aws, Settings};
use tidewater_provider::{Amount, ErrorKind, Instance, InstanceState, Order, Provider, Timestamp};

type Reply = (StatusCode, String);
type Form = BTreeMap<String, String>;

const LIST: &str = "DescribeAutoScalingGroups";
const ACTIVITIES: &str = "DescribeScalingActivities";
const RESIZE: &str = "SetDesiredCapacity";
const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

/// Gives each action its replies in turn, and then the last one again. Any other action is not permitted.
#[derive(Clone, Default)]
struct Script {
    replies: Arc<Mutex<BTreeMap<&'static str, Vec<Reply>>>>,
    requests: Arc<Mutex<Vec<Form>>>,
}

impl Script {
    async fn start() -> (Self, Aws) {
        Self::start_as(None).await
    }

    async fn start_as(role_arn: Option<String>) -> (Self, Aws) {
        let script = Self::default();
        script.on(ACTIVITIES, [activities(&[])]);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let settings = Settings {
            endpoint: Some(format!("http://{}", listener.local_addr().unwrap())),
            region: Some("us-east-1".into()),
            access_key_id: Some("test".into()),
            secret_access_key: Some("test".into()),
            discover: vec![vec!["ours".into()]],
            role_arn,
            ..Settings::default()
        };
        let served = script.clone();
        let router = axum::Router::new().fallback(async move |body: Bytes| {
            let (status, text) = served.answer(&body);
            (status, (status == StatusCode::TOO_MANY_REQUESTS).then_some([("retry-after", "40")]), text)
        });
        tokio::spawn(axum::serve(listener, router).into_future());
        (script, Aws::new(settings).unwrap())
    }

    fn on<const N: usize>(&self, action: &'static str, replies: [Reply; N]) {
        self.replies.lock().unwrap().insert(action, replies.into());
    }

    fn answer(&self, body: &[u8]) -> Reply {
        let url = reqwest::Url::parse(&format!("form:?{}", str::from_utf8(body).unwrap())).unwrap();
        let form: Form = url.query_pairs().into_owned().collect();
        self.requests.lock().unwrap().push(form.clone());
        match self.replies.lock().unwrap().get_mut(form["Action"].as_str()) {
            Some(replies) if replies.len() > 1 => replies.remove(0),
            Some(replies) => replies[0].clone(),
            None => (
                StatusCode::FORBIDDEN,
                "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>".into(),
            ),
        }
    }

    /// One parameter of each request for an action.
    fn sent(&self, action: &str, parameter: &str) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        let matching = requests.iter().filter(|form| form["Action"] == action);
        matching.map(|form| form.get(parameter).cloned().unwrap_or_default()).collect()
    }
}

fn success(action: &str, content: &str) -> Reply {
    (StatusCode::OK, format!("<{action}Response>\n <{action}Result>{content}</{action}Result>\n</{action}Response>"))
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    let xml = format!("<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>");
    (StatusCode::from_u16(status).unwrap(), xml)
}

/// A page with one group of at least one instance, whose members are `<name>-0`, `<name>-1` and so on.
fn page(name: &str, desired: u32, states: &[&str], next: &str) -> Reply {
    let member = |(n, state)| {
        format!(
            "<member><InstanceId>{name}-{n}</InstanceId><AvailabilityZone>a</AvailabilityZone>
             <LifecycleState>{state}</LifecycleState></member>"
        )
    };
    let members: String = states.iter().enumerate().map(member).collect();
    let group = format!(
        "<AutoScalingGroupName>{name}</AutoScalingGroupName><MinSize>1</MinSize><MaxSize>9</MaxSize>
         <DesiredCapacity>{desired}</DesiredCapacity><Instances>{members}</Instances>
         <AvailabilityZones><member>a</member></AvailabilityZones><Tags><member><Key>ours</Key><Value/></member></Tags>"
    );
    success(
        LIST,
        &format!("<AutoScalingGroups><member>{group}</member></AutoScalingGroups><NextToken>{next}</NextToken>"),
    )
}

fn workers(desired: u32, states: &[&str]) -> Reply {
    page("workers", desired, states, "")
}

/// Launches that begin now, each with its status.
fn activities(statuses: &[&str]) -> Reply {
    let launch = |status| {
        format!(
            "<member><Description>Launching a new EC2 instance.</Description><StartTime>{}</StartTime>
             <StatusCode>{status}</StatusCode><StatusMessage>There is no Spot capacity</StatusMessage></member>",
            Timestamp::now()
        )
    };
    success(ACTIVITIES, &format!("<Activities>{}</Activities>", statuses.iter().map(launch).collect::<String>()))
}

fn up_to(size: u32) -> Order {
    Order { group: "workers".into(), offering: "spot/a".into(), amount: Amount::UpTo(size), cluster: "test".into() }
}

fn member(id: &str) -> Instance {
    Instance { id: id.into(), group: "workers".into(), ..Instance::default() }
}

async fn states(provider: &Aws) -> Vec<InstanceState> {
    provider.inventory().await.unwrap().instances.into_iter().map(|instance| instance.state).collect()
}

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
    assert!(provider.terminate(&member("workers-0")).await.unwrap_err().message.contains("cannot read"));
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
    assert_eq!(provider.terminate(&member("workers-0")).await.unwrap_err().kind, ErrorKind::OutcomeUnknown);
    provider.terminate(&member("workers-0")).await.unwrap();
    assert_eq!(aws.sent(TERMINATE, "InstanceId"), ["workers-0"]);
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

    aws.on(LIST, [workers(3, &["InService"]), workers(2, &["InService"])]);
    for _ in 0..2 {
        provider.terminate(&failed).await.unwrap();
    }
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), ["3", "2"]);
}

#[tokio::test]
async fn the_size_is_never_lowered_so_that_aws_picks_the_victim() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(2, &["InService", "Standby"])]);
    let placeholder = provider.inventory().await.unwrap().instances.remove(2);
    aws.on(ACTIVITIES, [activities(&["WaitingForInstanceId"]), activities(&["Successful"])]);
    assert_eq!(provider.terminate(&placeholder).await.unwrap_err().kind, ErrorKind::RateLimited);
    aws.on(LIST, [workers(2, &["InService", "Standby", "Pending"])]);
    provider.terminate(&placeholder).await.unwrap();
    assert_eq!(aws.sent(RESIZE, "DesiredCapacity"), [""; 0]);

    aws.on(TERMINATE, [success(TERMINATE, "")]);
    for (desired, present) in [(2, 2), (2, 3), (1, 1)] {
        aws.on(LIST, [workers(desired, &vec!["InService"; present])]);
        provider.terminate(&member("workers-0")).await.unwrap();
    }
    assert_eq!(aws.sent(TERMINATE, "ShouldDecrementDesiredCapacity"), ["true", "false", "false"]);
}

#[tokio::test]
async fn an_expired_token_is_renewed_and_a_quoted_one_is_hidden() {
    let (aws, provider) = Script::start_as(Some("arn:aws:iam::111111111111:role/autoscaler".into())).await;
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

#[tokio::test]
async fn an_instance_that_may_be_a_node_without_a_provider_id_is_not_taken_for_unused() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [workers(1, &["InService"])]);
    for (provider_id, may_hold_data) in [("aws:///a/i-1", false), ("hcloud://1", false), ("k3s://ip-10-0-0-1", true)] {
        provider.identify(provider_id);
        assert_eq!(provider.inventory().await.unwrap().instances[0].has_volumes, may_hold_data, "{provider_id}");
    }
}
