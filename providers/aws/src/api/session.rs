//! Finding the region, the endpoints and the credentials, and sending one signed request with them.

use std::time::{Duration, SystemTime};

use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Request, Url};
use secrecy::ExposeSecret;
use tidewater_provider::ProviderError;
use tokio::sync::Mutex;

use super::{Call, Content, Failure};
use crate::settings::check_region;
use crate::{Service, ServiceEndpoint, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Credentials are fetched again this long before they expire, and this often if they never do.
const RENEWAL: Duration = Duration::from_secs(300);

type AnyError = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Session {
    http: reqwest::Client,
    region: String,
    endpoint: Option<String>,
    service_endpoints: Vec<ServiceEndpoint>,
    source: SharedCredentialsProvider,
    /// With the time at which to renew them.
    credentials: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Session {
    pub async fn open(settings: &Settings) -> Result<Self, ProviderError> {
        let config = sdk_config(settings).await;
        let missing = |what| ProviderError::misconfigured(format!("no AWS {what}"));
        let region = config.region().ok_or_else(|| missing("region is set: set region or AWS_REGION"))?.to_string();
        check_region(&region).map_err(ProviderError::misconfigured)?;
        let source = match &settings.role_arn {
            None => config.credentials_provider().ok_or_else(|| missing("credentials are set"))?,
            Some(role) => {
                let assumed = AssumeRoleProvider::builder(role).session_name("tidewater").configure(&config);
                SharedCredentialsProvider::new(assumed.build().await)
            }
        };
        let http = reqwest::Client::builder()
            .user_agent(concat!("tidewater/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(ProviderError::misconfigured)?;
        let mut service_endpoints = settings.service_endpoints.clone();
        service_endpoints.retain(|endpoint| endpoint.region.as_ref().is_none_or(|only| *only == region));
        let endpoint = config.endpoint_url().map(str::to_owned);
        Ok(Self { http, region, endpoint, service_endpoints, source, credentials: Mutex::new(None) })
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub async fn send(&self, call: &Call<'_>) -> Result<String, Failure> {
        let credentials = self.credentials().await?;
        let request =
            self.request(call, credentials.clone()).map_err(|error| Failure::Unsendable(error.to_string()))?;
        let response = self.http.execute(request).await?;
        if response.status().is_success() {
            return Ok(response.text().await?);
        }
        let failure = Failure::refusal(response, &credentials).await;
        if failure.is_about_credentials() {
            *self.credentials.lock().await = None;
        }
        Err(failure)
    }

    async fn credentials(&self) -> Result<Credentials, Failure> {
        let mut cached = self.credentials.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = cached.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(credentials.clone());
        }
        let fresh = self.source.provide_credentials().await.map_err(Failure::Credentials)?;
        let renew_at = fresh.expiry().map_or(now + RENEWAL, |expiry| expiry.checked_sub(RENEWAL).unwrap_or(now));
        *cached = Some((fresh.clone(), renew_at));
        Ok(fresh)
    }

    fn request(&self, call: &Call, credentials: Credentials) -> Result<Request, AnyError> {
        let own = self.service_endpoints.iter().find(|endpoint| endpoint.service == call.service);
        let base = own.map(|own| own.url.clone()).or_else(|| self.endpoint.clone());
        let mut url = Url::parse(&base.unwrap_or_else(|| public_endpoint(call.service, &self.region)))?;
        let request = match call.content {
            Content::Form(parameters) => {
                let version = if call.service == Service::Ec2 { "2016-11-15" } else { "2011-01-01" };
                let named = super::parameters([("Action", call.action), ("Version", version)]);
                self.http.post(url).form(&[named, parameters.clone()].concat())
            }
            Content::Path(segments) => {
                url.path_segments_mut().map_err(|()| "the endpoint is not a base URL")?.pop_if_empty().extend(segments);
                self.http.get(url)
            }
        };
        let region = own.and_then(|own| own.signing_region.as_deref()).unwrap_or(&self.region);
        let name = own.and_then(|own| own.signing_name.as_deref()).unwrap_or(call.service.name());
        signed(request.build()?, credentials, region, name)
    }
}

async fn sdk_config(settings: &Settings) -> SdkConfig {
    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    if let Some(region) = &settings.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(profile) = &settings.profile {
        loader = loader.profile_name(profile);
    }
    if let Some(endpoint) = &settings.endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    if let (Some(id), Some(secret)) = (&settings.access_key_id, &settings.secret_access_key) {
        loader = loader.credentials_provider(Credentials::new(id, secret.expose_secret(), None, None, "settings"));
    }
    loader.load().await
}

fn public_endpoint(service: Service, region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    format!("https://{}.{region}.{domain}", service.name())
}

fn signed(mut request: Request, credentials: Credentials, region: &str, name: &str) -> Result<Request, AnyError> {
    let identity = credentials.into();
    let parameters = v4::SigningParams::builder().identity(&identity).region(region).name(name);
    let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
    let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body().and_then(|body| body.as_bytes()).unwrap_or_default());
    let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
    // At its most verbose, the signer logs the canonical request, which holds the session token.
    let silence = tracing::subscriber::NoSubscriber::default();
    let (instructions, _) = tracing::subscriber::with_default(silence, || sign(signable, &parameters))?.into_parts();
    for (name, value) in instructions.headers() {
        let mut value = HeaderValue::from_str(value)?;
        value.set_sensitive(true);
        request.headers_mut().insert(HeaderName::try_from(name)?, value);
    }
    Ok(request)
}
