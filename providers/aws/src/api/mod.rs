//! Signed requests to AWS, with retries and paging. Each service's calls and types have a module.

pub mod autoscaling;
pub mod ec2;
pub mod eks;
mod failure;
mod outages;
mod session;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use failure::Failure;
use outages::Outages;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use session::Session;
use tidewater_provider::{ErrorKind, ProviderError};
use tokio::sync::OnceCell;

use crate::{Service, Settings};

/// Ends a listing whose pages never do.
const MOST_PAGES: usize = 1000;

type Parameters = Vec<(String, String)>;

fn parameters<const N: usize>(pairs: [(&str, &str); N]) -> Parameters {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// `prefix.1`, `prefix.2` and so on.
fn numbered(prefix: &str, values: &[&str]) -> Parameters {
    (1..).zip(values).map(|(number, value)| (format!("{prefix}.{number}"), value.to_string())).collect()
}

/// A list in XML.
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default, rename = "member", alias = "item")]
    items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items }
    }
}

impl<T> std::ops::DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl<T> std::ops::Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

struct Call<'a> {
    service: Service,
    action: &'static str,
    content: Content<'a>,
}

enum Content<'a> {
    /// The query protocol: a form goes out and XML comes back.
    Form(&'a Parameters),
    /// The segments of a path to get JSON from.
    Path(&'a [&'a str]),
}

impl Call<'_> {
    fn only_reads(&self) -> bool {
        self.action.starts_with("Describe")
    }

    /// Also the permission that the call needs.
    fn name(&self) -> String {
        format!("{}:{}", self.service.name(), self.action)
    }

    /// The parser's message is left out, since it may quote a launch template's user data.
    fn unreadable(&self) -> ProviderError {
        ProviderError::rate_limited(format!("{} gave a reply that is incomplete or not AWS's", self.name()), None)
    }
}

/// One account in one region.
pub struct Api {
    settings: Settings,
    /// Made on first use, because finding the region may take a request.
    session: OnceCell<Session>,
    outages: Outages,
}

impl Api {
    pub fn new(settings: Settings) -> Self {
        Self { settings, session: OnceCell::new(), outages: Outages::default() }
    }

    pub async fn region(&self) -> Result<&str, ProviderError> {
        Ok(self.session().await?.region())
    }

    async fn session(&self) -> Result<&Session, ProviderError> {
        self.session.get_or_try_init(|| Session::open(&self.settings)).await
    }

    /// A change is repeated here only if AWS certainly did not make it. A wait that AWS asks for is left to the
    /// core, which holds back all of the account's calls for that long.
    async fn send(&self, call: &Call<'_>) -> Result<String, ProviderError> {
        let session = self.session().await?;
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_jitter();
        let attempt = || async { session.send(call).await.map_err(|failure: Failure| failure.into_error(call)) };
        let sending =
            attempt.retry(backoff).when(|error| error.kind == ErrorKind::RateLimited && error.retry_after.is_none());
        if call.service == Service::AutoScaling { sending.await } else { self.outages.guard(call, sending).await }
    }

    async fn query<T: DeserializeOwned>(
        &self,
        service: Service,
        action: &'static str,
        parameters: &Parameters,
    ) -> Result<T, ProviderError> {
        let call = Call { service, action, content: Content::Form(parameters) };
        quick_xml::de::from_str(&self.send(&call).await?).map_err(|_| call.unreadable())
    }

    /// Every page's items, or an error. `open` takes a page apart into its items and the next page's token.
    async fn query_all<Page: DeserializeOwned, Item>(
        &self,
        service: Service,
        action: &'static str,
        mut parameters: Parameters,
        open: impl Fn(Page) -> (List<Item>, Option<String>),
    ) -> Result<Vec<Item>, ProviderError> {
        let (mut items, without_token) = (Vec::new(), parameters.len());
        for _ in 0..MOST_PAGES {
            let (page, token) = open(self.query(service, action, &parameters).await?);
            items.extend(page.items);
            let Some(token) = token.filter(|token| !token.is_empty()) else { return Ok(items) };
            parameters.truncate(without_token);
            parameters.push(("NextToken".to_owned(), token));
        }
        Err(ProviderError::rate_limited(format!("{action} has more than {MOST_PAGES} pages"), None))
    }
}
