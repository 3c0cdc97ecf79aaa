//! Where each service is, and for which name and region its requests are signed.

use aws_config::SdkConfig;
use aws_sdk_autoscaling::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use tidewater_provider::ProviderError;

use crate::{Service, Settings};

#[derive(Clone, Debug)]
pub(super) struct Endpoint {
    pub url: String,
    pub signing_name: String,
    pub signing_region: String,
}

/// The settings' own endpoint for the service, else the one for every service, else AWS's.
pub(super) async fn resolve(
    service: Service,
    region: &str,
    settings: &Settings,
    config: &SdkConfig,
) -> Result<Endpoint, ProviderError> {
    let mut of_service = settings.service_endpoints.iter().filter(|own| own.service == service);
    let own = of_service.find(|own| own.region.as_ref().is_none_or(|only| only == region));
    let region = if service == Service::Pricing { pricing_region(region) } else { region };
    let url = match own.map(|own| own.url.as_str()).or(config.endpoint_url()) {
        Some(url) => url.to_owned(),
        None => public_url(service, region, config).await?,
    };
    Ok(Endpoint {
        url,
        signing_name: own.and_then(|own| own.signing_name.as_deref()).unwrap_or(service.name()).to_owned(),
        signing_region: own.and_then(|own| own.signing_region.as_deref()).unwrap_or(region).to_owned(),
    })
}

/// The Price List service is in few regions, each of which knows the prices of its whole partition.
fn pricing_region(region: &str) -> &str {
    match region.split('-').collect::<Vec<_>>()[..] {
        ["cn", ..] => "cn-northwest-1",
        // No request leaves GovCloud or a sovereign or isolated partition.
        ["eusc", ..] => region,
        [_, kind, ..] if kind == "gov" || kind.starts_with("iso") => region,
        ["eu", ..] => "eu-central-1",
        ["ap", ..] => "ap-south-1",
        _ => "us-east-1",
    }
}

/// The other services' rules are in crates that are too large to build. They differ from Auto Scaling's in the name.
async fn public_url(service: Service, region: &str, config: &SdkConfig) -> Result<String, ProviderError> {
    let unknown = |cause: &dyn std::fmt::Display| {
        ProviderError::misconfigured(format!("no {} endpoint is known in {region}: {cause}", service.name()))
    };
    let params = Params::builder().region(region).set_use_fips(config.use_fips());
    let params = params.set_use_dual_stack(config.use_dual_stack()).build().map_err(|error| unknown(&error))?;
    let endpoint = DefaultResolver::new().resolve_endpoint(&params).await.map_err(|error| unknown(&error))?;
    let url = endpoint.url();
    Ok(match service {
        Service::Eks if url.ends_with(".amazonaws.com") && url.contains("-fips.") => {
            url.replacen("autoscaling-fips", "fips.eks", 1)
        }
        Service::Pricing => url.replacen("autoscaling", "api.pricing", 1),
        _ => url.replacen("autoscaling", service.name(), 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts are those of botocore 1.45's rules for each service. Nothing is sent to them.
    #[tokio::test]
    async fn fips_dual_stack_and_every_partition_have_their_hosts() {
        use Service::{AutoScaling, Ec2, Eks, Pricing};
        for (service, region, fips, dual_stack, host) in [
            (AutoScaling, "us-east-1", false, false, "autoscaling.us-east-1.amazonaws.com"),
            (AutoScaling, "us-east-1", true, false, "autoscaling-fips.us-east-1.amazonaws.com"),
            (Ec2, "us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            (Eks, "us-east-1", true, false, "fips.eks.us-east-1.amazonaws.com"),
            (Eks, "us-east-1", true, true, "eks-fips.us-east-1.api.aws"),
            (Ec2, "us-east-1", false, true, "ec2.us-east-1.api.aws"),
            (Ec2, "us-gov-west-1", true, false, "ec2.us-gov-west-1.amazonaws.com"),
            (Eks, "us-gov-west-1", true, false, "eks.us-gov-west-1.amazonaws.com"),
            (Eks, "cn-north-1", true, false, "eks-fips.cn-north-1.amazonaws.com.cn"),
            (Ec2, "us-iso-east-1", false, false, "ec2.us-iso-east-1.c2s.ic.gov"),
            (Eks, "us-isob-east-1", false, false, "eks.us-isob-east-1.sc2s.sgov.gov"),
            (AutoScaling, "eu-isoe-west-1", false, false, "autoscaling.eu-isoe-west-1.cloud.adc-e.uk"),
            (Ec2, "eusc-de-east-1", false, false, "ec2.eusc-de-east-1.amazonaws.eu"),
            (Pricing, "sa-east-1", false, false, "api.pricing.us-east-1.amazonaws.com"),
            (Pricing, "eu-west-1", false, false, "api.pricing.eu-central-1.amazonaws.com"),
            (Pricing, "cn-north-1", false, false, "api.pricing.cn-northwest-1.amazonaws.com.cn"),
            (Pricing, "us-gov-west-1", false, false, "api.pricing.us-gov-west-1.amazonaws.com"),
        ] {
            let config = SdkConfig::builder().use_fips(fips).use_dual_stack(dual_stack).build();
            let endpoint = resolve(service, region, &Settings::default(), &config).await.unwrap();
            assert_eq!(endpoint.url, format!("https://{host}"));
        }
    }
}
