//! Requests to AWS. Each service's calls and types have a module.

pub mod autoscaling;
pub mod ec2;
pub mod eks;
mod endpoints;
mod failure;
mod hooks;
mod outages;
mod plain;
mod pricing;
mod session;
pub mod versions;

use std::error::Error;
use std::fmt;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use outages::Outages;
use plain::Content;
use serde::Deserialize;
use session::Session;
use tidewater_provider::{ErrorKind, ProviderError};
use tokio::sync::OnceCell;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::{Service, Settings};

/// Ends a listing whose pages never do.
const MOST_PAGES: usize = 1000;

/// A list in XML.
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default, rename = "item")]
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

impl<T> std::ops::Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

/// Shown as the permission that it needs.
#[derive(Clone, Copy)]
struct Call {
    service: Service,
    action: &'static str,
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.service.name(), self.action)
    }
}

impl Call {
    /// The kind of a failure that leaves open whether AWS carried the call out.
    fn in_doubt(self) -> ErrorKind {
        let only_reads = self.action.starts_with("Describe") || self.action.starts_with("Get");
        if only_reads { ErrorKind::RateLimited } else { ErrorKind::OutcomeUnknown }
    }

    /// The parser's message is left out, since it may quote a launch template's user data.
    fn unreadable(self) -> ProviderError {
        ProviderError::new(self.in_doubt(), format!("{self} gave a reply that is incomplete or not AWS's"))
    }

    async fn make<T, E: Error + 'static>(
        self,
        sending: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, ProviderError> {
        // At its most verbose, the SDK logs session tokens and user data. Its futures are too large to nest unboxed.
        Box::pin(sending).with_subscriber(Dispatch::none()).await.map_err(|error| failure::explain(self, &error))
    }

    /// Every page's items, or an error. `page` turns a page's token into its items and the next page's token.
    ///
    /// The SDK's paginators end without an error at a token that repeats.
    async fn every_page<Item, Page>(self, page: impl Fn(Option<String>) -> Page) -> Result<Vec<Item>, ProviderError>
    where
        Page: Future<Output = Result<(Vec<Item>, Option<String>), ProviderError>>,
    {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let (items, next) = page(token).await?;
            all.extend(items);
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(ProviderError::rate_limited(format!("{self} has more than {MOST_PAGES} pages"), None))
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
        Ok(&self.session().await?.region)
    }

    async fn session(&self) -> Result<&Session, ProviderError> {
        self.session.get_or_try_init(|| Box::pin(Session::open(&self.settings))).await
    }

    /// Reads from a service other than Auto Scaling.
    async fn read(&self, call: Call, content: Content) -> Result<Vec<u8>, ProviderError> {
        let client = self.session().await?.others.get(&call.service);
        let client = client.ok_or_else(|| ProviderError::misconfigured(format!("{call} has no client")))?;
        self.outages.guard(call, call.make(client.send(content))).await
    }
}
