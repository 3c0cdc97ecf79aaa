//! The connection to the server, and what its failures mean.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use prost::Message;
use tidewater_provider::{ErrorKind, ProviderError};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use crate::tls::{secure, with_fix};
use crate::{Settings, SettingsError};

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

pub(crate) struct Client {
    endpoint: Endpoint,
    timeout: Duration,
    /// Made on first use, because it belongs to the runtime that makes it.
    channel: OnceLock<Channel>,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let timeout = settings.timeout;
        if timeout.is_zero() || timeout > LONGEST_TIMEOUT {
            return Err(SettingsError("timeout (grpc_timeout) must be above zero and at most 1h".into()));
        }
        let endpoint = match (&settings.cert, &settings.key, &settings.cacert) {
            (None, None, None) => endpoint("http", &settings.address)?,
            (Some(cert), Some(key), Some(cacert)) => secure(endpoint("https", &settings.address)?, cert, key, cacert)?,
            _ => return Err(SettingsError("mutual TLS needs all of cert, key and cacert".into())),
        };
        let endpoint = endpoint.connect_timeout(timeout).tcp_keepalive(Some(Duration::from_secs(30)));
        Ok(Self { endpoint, timeout, channel: OnceLock::new() })
    }

    pub async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        message: impl Message + 'static,
    ) -> Result<Reply, Failure> {
        let exchange = async {
            let path = PathAndQuery::try_from(format!("/{SERVICE}/{method}"));
            let path = path.map_err(|error| Status::from_error(error.into()))?;
            let mut grpc = tonic::client::Grpc::new(self.channel.get_or_init(|| self.endpoint.connect_lazy()).clone());
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            let mut request = Request::new(message);
            request.set_timeout(self.timeout);
            Ok(grpc.unary(request, path, tonic_prost::ProstCodec::default()).await?.into_inner())
        };
        let late = |_| Err(Status::deadline_exceeded(format!("no answer within {:?}", self.timeout)));
        tokio::time::timeout(self.timeout, exchange)
            .await
            .unwrap_or_else(late)
            .map_err(|status| Failure { method, status })
    }

    /// Calls a method that a server may leave out.
    pub async fn call_optional<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        message: impl Message + 'static,
    ) -> Result<Option<Reply>, Failure> {
        match self.call(method, message).await {
            Err(failure) if failure.status.code() == Code::Unimplemented => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn endpoint(scheme: &str, address: &str) -> Result<Endpoint, SettingsError> {
    let invalid = || SettingsError(format!("address {address:?} is not host:port, dns:///host:port or unix:///path"));
    if address.starts_with("unix:") {
        return Endpoint::from_shared(address.to_owned()).map_err(|_| invalid());
    }
    let (host, port) = address.trim_start_matches("dns:///").rsplit_once(':').ok_or_else(invalid)?;
    if host.contains(['/', '@']) || port.parse::<u16>().is_err() {
        return Err(invalid());
    }
    let host = if host.is_empty() { "localhost" } else { host };
    Endpoint::from_shared(format!("{scheme}://{host}:{port}")).map_err(|_| invalid())
}

pub(crate) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    error.source().map_or(error, root_cause)
}

/// A call that did not succeed.
#[derive(Debug)]
pub(crate) struct Failure {
    method: &'static str,
    status: Status,
}

impl Failure {
    /// Whether the server itself said no, as opposed to being slow or out of reach.
    pub fn is_refusal(&self) -> bool {
        let unanswered = matches!(self.status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled);
        !unanswered && self.status.source().is_none()
    }

    /// Whether the server may have the request and still be working on it.
    pub fn may_be_in_progress(&self) -> bool {
        !self.is_refusal() && self.status.code() != Code::Unavailable
    }

    /// The error for a call that only reads. One bad answer is no reason to stop, unless we are not let in.
    pub fn of_read(self) -> ProviderError {
        let kind = match self.status.code() {
            Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented => ErrorKind::Misconfigured,
            _ => ErrorKind::RateLimited,
        };
        self.into_error(kind)
    }

    /// The error for a call that changes a group.
    pub fn of_write(self) -> ProviderError {
        let kind = match self.status.code() {
            Code::ResourceExhausted => ErrorKind::OutOfStock,
            Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented | Code::InvalidArgument => {
                ErrorKind::Misconfigured
            }
            _ => ErrorKind::OutcomeUnknown,
        };
        self.into_error(kind)
    }

    fn into_error(self, kind: ErrorKind) -> ProviderError {
        let Self { method, status } = self;
        let cause = status
            .source()
            .map_or_else(|| status.message().to_owned(), |cause| with_fix(root_cause(cause).to_string()));
        // This is gRPC's Retry-After.
        let pushback = status.metadata().get("grpc-retry-pushback-ms").and_then(|ms| ms.to_str().ok()?.parse().ok());
        let error = ProviderError::new(kind, format!("externalgrpc {method} failed ({:?}): {cause}", status.code()));
        ProviderError { retry_after: pushback.map(Duration::from_millis), ..error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_go_reads_them() {
        for (address, uri) in [
            ("provider.kube-system:8086", "http://provider.kube-system:8086/"),
            ("dns:///provider:1", "http://provider:1/"),
            (":8086", "http://localhost:8086/"),
            ("[::1]:8086", "http://[::1]:8086/"),
        ] {
            assert_eq!(endpoint("http", address).unwrap().uri().to_string(), uri);
        }
        for address in ["", "provider", "provider:http", "https://provider:1", "a b:1"] {
            assert!(endpoint("http", address).unwrap_err().0.contains("is not host:port"), "{address}");
        }
    }

    #[test]
    fn a_wait_that_the_server_asks_for_is_handed_to_the_core() {
        let mut status = Status::unavailable("busy");
        status.metadata_mut().insert("grpc-retry-pushback-ms", "2500".parse().unwrap());
        assert_eq!(Failure { method: "Refresh", status }.of_read().retry_after, Some(Duration::from_millis(2500)));
    }

    #[test]
    fn half_of_a_tls_setup_is_refused_and_not_sent_in_plaintext() {
        let problem = |settings: &Settings| Client::new(settings).err().unwrap().0;
        let mut settings = Settings { cacert: Some("Cargo.toml".into()), ..Settings::new("127.0.0.1:1") };
        assert!(problem(&settings).contains("needs all of cert, key and cacert"));
        (settings.cert, settings.key) = (settings.cacert.clone(), settings.cacert.clone());
        assert_eq!(problem(&settings), "cacert Cargo.toml: it holds no CERTIFICATE in PEM form");
    }
}
