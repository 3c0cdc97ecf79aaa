//! What we add to the SDK's handling of a request.

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    AfterDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextMut, InterceptorContext,
};
use aws_smithy_runtime_api::client::retries::classifiers::{ClassifyRetry, RetryAction};
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use aws_types::SigningName;
use aws_types::region::{Region, SigningRegion};

use super::endpoints::Endpoint;
use super::failure::retry_after;

/// Has requests signed for this endpoint's name and region.
#[derive(Debug)]
pub(super) struct SignFor(pub Endpoint);

impl Intercept for SignFor {
    fn name(&self) -> &'static str {
        "SignFor"
    }

    fn modify_before_signing(
        &self,
        _: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let region = SigningRegion::from(Region::new(self.0.signing_region.clone()));
        config.interceptor_state().store_put(region).store_put(SigningName::from(self.0.signing_name.clone()));
        Ok(())
    }
}

/// The SDK reads XML that breaks off as if it had ended there, and an instance that is missing is taken to be gone.
#[derive(Debug)]
pub(super) struct RequireWholeReply;

impl Intercept for RequireWholeReply {
    fn name(&self) -> &'static str {
        "RequireWholeReply"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        let is_whole = response.body().bytes().is_some_and(|body| body.trim_ascii_end().ends_with(b"Response>"));
        if is_whole || !response.status().is_success() { Ok(()) } else { Err("the reply breaks off".into()) }
    }
}

/// A wait that AWS asks for is left to the core, which holds back all of the account's calls for that long.
#[derive(Debug)]
pub(super) struct LeaveWaitsToTheCore;

impl ClassifyRetry for LeaveWaitsToTheCore {
    fn name(&self) -> &'static str {
        "LeaveWaitsToTheCore"
    }

    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        context.response().and_then(retry_after).map_or(RetryAction::NoActionIndicated, |_| RetryAction::RetryForbidden)
    }
}
