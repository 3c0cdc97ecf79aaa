//! What a failed request means for the core.

use std::error::Error;
use std::time::Duration;

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use tidewater_provider::{ErrorKind, ProviderError, parse_retry_after};

use super::Call;

/// AWS did nothing, and the same request may well succeed later.
const PASSING_CODES: [&str; 11] = [
    "Throttling",
    "ThrottlingException",
    "RequestThrottled",
    "RequestLimitExceeded",
    "TooManyRequestsException",
    "ResourceContention",
    "ScalingActivityInProgress",
    "InvalidNextToken",
    "RequestExpired",
    "ExpiredToken",
    "ExpiredTokenException",
];

pub(super) enum Failure {
    Credentials(CredentialsError),
    Unsendable(String),
    Transport(reqwest::Error),
    Refused { status: StatusCode, code: String, message: String, retry_after: Option<Duration> },
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(error)
    }
}

/// Auto Scaling's error is at the top, EC2's is inside `Errors`, and EKS sends JSON with the code in a header.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Body {
    #[serde(alias = "Errors")]
    error: Option<Box<Body>>,
    code: String,
    #[serde(alias = "message")]
    message: String,
}

impl Failure {
    pub async fn refusal(response: Response, credentials: &Credentials) -> Self {
        let status = response.status();
        let header = response.headers().get("x-amzn-errortype").and_then(|value| value.to_str().ok());
        let header = header.and_then(|value| value.split(':').next()).map(str::to_owned);
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?));
        let text = response.text().await.unwrap_or_default();
        let mut body: Body =
            serde_json::from_str(&text).or_else(|_| quick_xml::de::from_str(&text)).unwrap_or_default();
        while let Some(inner) = body.error {
            body = *inner;
        }
        // The answer to a bad signature quotes the request.
        let message = match credentials.session_token().filter(|token| !token.is_empty()) {
            Some(token) => body.message.replace(token, "(hidden)"),
            None => body.message,
        };
        let message = message.lines().next().unwrap_or_default().to_owned();
        Self::Refused { status, code: header.unwrap_or(body.code), message, retry_after }
    }

    pub fn is_about_credentials(&self) -> bool {
        matches!(self, Self::Refused { status, code, .. } if matches!(status.as_u16(), 401 | 403) || code.contains("Expired"))
    }

    pub fn into_error(self, call: &Call) -> ProviderError {
        let in_doubt = if call.only_reads() { ErrorKind::RateLimited } else { ErrorKind::OutcomeUnknown };
        let retry_after = if let Self::Refused { retry_after, .. } = self { retry_after } else { None };
        let (kind, cause) = match self {
            Self::Credentials(error) => {
                let lasting = matches!(
                    error,
                    CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_)
                );
                let kind = if lasting { ErrorKind::Misconfigured } else { ErrorKind::RateLimited };
                (kind, format!("no credentials: {}", root_cause(&error)))
            }
            Self::Unsendable(cause) => (ErrorKind::Misconfigured, cause),
            Self::Transport(error) if error.is_connect() => (ErrorKind::RateLimited, root_cause(&error)),
            Self::Transport(error) => (in_doubt, root_cause(&error.without_url())),
            Self::Refused { status, code, message, .. } => {
                let kind = match code.as_str() {
                    code if PASSING_CODES.contains(&code) || status.as_u16() == 429 => ErrorKind::RateLimited,
                    "LimitExceeded" => ErrorKind::Quota,
                    _ if status.is_server_error() => in_doubt,
                    _ => ErrorKind::Misconfigured,
                };
                (kind, if code.is_empty() { format!("HTTP {status}") } else { format!("{code}: {message}") })
            }
        };
        ProviderError { retry_after, ..ProviderError::new(kind, format!("{} failed: {cause}", call.name())) }
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
