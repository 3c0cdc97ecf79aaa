//! A stand-in for AWS on loopback, and the replies that it can be given.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde_json::json;
use tidewater_aws::{Aws, Settings};
use tidewater_provider::{Amount, Instance, InstanceState, Order, Provider, Timestamp};

pub type Reply = (StatusCode, String);
pub type Form = BTreeMap<String, String>;

pub const LIST: &str = "DescribeAutoScalingGroups";
pub const ACTIVITIES: &str = "DescribeScalingActivities";
pub const NODEGROUP: &str = "DescribeNodegroup";
pub const PRODUCTS: &str = "GetProducts";
pub const RESIZE: &str = "SetDesiredCapacity";
pub const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";
/// The `Authorization` header is recorded as a parameter of this name.
pub const SIGNATURE: &str = "signature";
/// So is a body in JSON.
pub const JSON: &str = "json";

/// Gives each action its replies in turn, and then the last one again. Any other action is not permitted.
#[derive(Clone, Default)]
pub struct Script {
    replies: Arc<Mutex<BTreeMap<&'static str, Vec<Reply>>>>,
    requests: Arc<Mutex<Vec<Form>>>,
}

impl Script {
    pub async fn start() -> (Self, Aws) {
        Self::start_with(Settings::default()).await
    }

    /// The endpoint, the region, the key and the discovery tag are set here.
    pub async fn start_with(settings: Settings) -> (Self, Aws) {
        let (script, url) = Self::listen().await;
        let settings = Settings {
            endpoint: Some(url),
            region: Some("us-east-1".into()),
            access_key_id: Some("test".into()),
            secret_access_key: Some("test".into()),
            discover: vec![vec!["ours".into()]],
            ..settings
        };
        (script, Aws::new(settings).unwrap())
    }

    /// A stand-in alone, with its URL.
    pub async fn listen() -> (Self, String) {
        let script = Self::default();
        script.on(ACTIVITIES, [activities(&[])]);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, served) = (format!("http://{}", listener.local_addr().unwrap()), script.clone());
        let router = axum::Router::new().fallback(async move |head: Parts, body: Bytes| {
            let (status, text) = served.answer(&head, &body);
            (status, (status == StatusCode::TOO_MANY_REQUESTS).then_some([("retry-after", "40")]), text)
        });
        tokio::spawn(axum::serve(listener, router).into_future());
        (script, url)
    }

    pub fn on<const N: usize>(&self, action: &'static str, replies: [Reply; N]) {
        self.replies.lock().unwrap().insert(action, replies.into());
    }

    fn answer(&self, head: &Parts, body: &[u8]) -> Reply {
        let url = reqwest::Url::parse(&format!("form:?{}", str::from_utf8(body).unwrap())).unwrap();
        let mut form: Form = url.query_pairs().into_owned().collect();
        form.insert(SIGNATURE.into(), head.headers["authorization"].to_str().unwrap().into());
        if head.uri.path().contains("/node-groups/") {
            form.insert("Action".into(), NODEGROUP.into());
        }
        if head.headers.get("x-amz-target").is_some_and(|target| target == "AWSPriceListService.GetProducts") {
            form.extend([("Action".into(), PRODUCTS.into()), (JSON.into(), str::from_utf8(body).unwrap().into())]);
        }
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

    pub fn calls(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// One parameter of each request for an action.
    pub fn sent(&self, action: &str, parameter: &str) -> Vec<String> {
        let requests = self.requests.lock().unwrap();
        let matching = requests.iter().filter(|form| form["Action"] == action);
        matching.map(|form| form.get(parameter).cloned().unwrap_or_default()).collect()
    }
}

pub fn success(action: &str, content: &str) -> Reply {
    (StatusCode::OK, format!("<{action}Response>\n <{action}Result>{content}</{action}Result>\n</{action}Response>"))
}

pub fn error(status: u16, code: &str, message: &str) -> Reply {
    let xml = format!("<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>");
    (StatusCode::from_u16(status).unwrap(), xml)
}

/// A page with one group of at least one instance, whose members are `i-<name>-0`, `i-<name>-1` and so on.
pub fn page(name: &str, desired: u32, states: &[&str], next: &str) -> Reply {
    let member = |(n, state)| {
        format!(
            "<member><InstanceId>i-{name}-{n}</InstanceId><AvailabilityZone>a</AvailabilityZone>
             <InstanceType>m5.large</InstanceType><LifecycleState>{state}</LifecycleState></member>"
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

pub fn workers(desired: u32, states: &[&str]) -> Reply {
    page("workers", desired, states, "")
}

/// Launches that begin now, each with its status.
pub fn activities(statuses: &[&str]) -> Reply {
    history(&statuses.iter().map(|status| ("Launching a new EC2 instance.", *status, 0)).collect::<Vec<_>>())
}

/// Activities, each with its description, its status and its age in seconds.
pub fn history(activities: &[(&str, &str, u64)]) -> Reply {
    let activity = |(description, status, age): &(&str, &str, u64)| {
        format!(
            "<member><Description>{description}</Description><StartTime>{}</StartTime>
             <StatusCode>{status}</StatusCode><StatusMessage>There is no Spot capacity</StatusMessage></member>",
            Timestamp::now() - Duration::from_secs(*age)
        )
    };
    success(ACTIVITIES, &format!("<Activities>{}</Activities>", activities.iter().map(activity).collect::<String>()))
}

/// EC2's reply, with one item in the named set.
pub fn ec2(set: &str, item: &str) -> Reply {
    (StatusCode::OK, format!("<Response><{set}><item>{item}</item></{set}></Response>"))
}

/// A page of on-demand prices in dollars, by instance type.
pub fn products(prices: &[(&str, &str)], next: Option<&str>) -> Reply {
    let listing = |(name, price): &(&str, &str)| {
        let term = json!({"priceDimensions": {"sku.term.rate": {"unit": "Hrs", "pricePerUnit": {"USD": price}}}});
        json!({"product": {"attributes": {"instanceType": name}}, "terms": {"OnDemand": {"sku.term": term}}})
            .to_string()
    };
    (StatusCode::OK, json!({"PriceList": Vec::from_iter(prices.iter().map(listing)), "NextToken": next}).to_string())
}

pub fn edited((status, text): Reply, from: &str, to: &str) -> Reply {
    assert!(text.contains(from), "{text} lacks {from}");
    (status, text.replace(from, to))
}

/// Moves the provider's monotonic clock on.
pub async fn pass(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

pub fn up_to(size: u32) -> Order {
    Order { group: "workers".into(), offering: "spot/a".into(), amount: Amount::UpTo(size), cluster: "test".into() }
}

pub fn member(id: &str) -> Instance {
    Instance { id: id.into(), group: "workers".into(), ..Instance::default() }
}

pub async fn states(provider: &Aws) -> Vec<InstanceState> {
    provider.inventory().await.unwrap().instances.into_iter().map(|instance| instance.state).collect()
}
