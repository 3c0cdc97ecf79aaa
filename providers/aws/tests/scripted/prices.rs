//! Prices: from the settings, from AWS and from the built-in list.

use tidewater_aws::{Aws, Settings};
use tidewater_provider::{Price, Provider};

use crate::script::*;

const SPOT: &str = "DescribeSpotPriceHistory";

/// A group in the zones `a` and `b` that has an m5.large and may launch an m5.xlarge.
fn mixed(on_demand_percentage: u32) -> Reply {
    let types = ["m5.large", "m5.xlarge"].map(|name| format!("<member><InstanceType>{name}</InstanceType></member>"));
    let policy = format!(
        "<MixedInstancesPolicy><LaunchTemplate><Overrides>{}</Overrides></LaunchTemplate><InstancesDistribution>
         <OnDemandPercentageAboveBaseCapacity>{on_demand_percentage}</OnDemandPercentageAboveBaseCapacity>
         </InstancesDistribution></MixedInstancesPolicy><MinSize>",
        types.concat()
    );
    let in_two_zones = edited(workers(1, &["InService"]), "<member>a</member>", "<member>a</member><member>b</member>");
    edited(in_two_zones, "<MinSize>", &policy)
}

fn on_demand() -> Reply {
    products(&[("m5.large", "0.1150000000"), ("m5.xlarge", "0.2300000000")], None)
}

fn spot() -> Reply {
    let prices = [("m5.large", "a", 0.03), ("m5.xlarge", "a", 0.06), ("m5.xlarge", "b", 0.07), ("m5.xlarge", "c", 0.2)];
    let items = prices.map(|(name, zone, price)| {
        format!("<instanceType>{name}</instanceType><availabilityZone>{zone}</availabilityZone><spotPrice>{price}</spotPrice>")
    });
    ec2("spotPriceHistorySet", &items.join("</item><item>"))
}

/// The hourly price of a new instance, and that of the present one.
async fn hourly(provider: &Aws) -> [Option<f64>; 2] {
    let offered = provider.groups().await.unwrap().remove(0).offerings.remove(0).price;
    [offered, provider.inventory().await.unwrap().instances.remove(0).price].map(|price| Some(price?.hourly))
}

#[tokio::test]
async fn a_group_costs_the_most_that_aws_may_choose_and_an_instance_what_its_type_does() {
    for (on_demand_percentage, expected) in [(100, [0.23, 0.115]), (50, [0.23, 0.115]), (0, [0.07, 0.03])] {
        let (aws, provider) = Script::start().await;
        aws.on(LIST, [mixed(on_demand_percentage)]);
        aws.on(PRODUCTS, [products(&[("m5.large", "0.0000000000")], Some("more")), on_demand()]);
        aws.on(SPOT, [spot()]);
        assert_eq!(hourly(&provider).await, expected.map(Some));
        assert_eq!(aws.sent(SPOT, "InstanceType.2").len(), usize::from(on_demand_percentage == 0));
        let second_page = aws.sent(PRODUCTS, JSON).remove(1);
        assert!(["m5.large,m5.xlarge", "us-east-1", "more"].iter().all(|part| second_page.contains(part)));
    }
}

#[tokio::test]
async fn without_the_permissions_the_built_in_list_is_used_and_named() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [mixed(0)]);
    assert_eq!(hourly(&provider).await, [Some(0.192), Some(0.096)]);
    assert!(provider.groups().await.unwrap()[0].remark.as_ref().unwrap().starts_with("priced as in us-east-1 on 20"));
    let warnings = provider.warnings().await.join("\n");
    assert!(warnings.contains("pricing:GetProducts failed") && warnings.contains(SPOT), "{warnings}");
    assert_eq!(aws.sent(PRODUCTS, "Action").len(), 1);
}

#[tokio::test]
async fn prices_are_renewed_hourly_and_kept_through_failures() {
    let (aws, provider) = Script::start().await;
    aws.on(LIST, [mixed(100)]);
    aws.on(PRODUCTS, [on_demand(), error(403, "AccessDenied", ""), products(&[("m5.xlarge", "0.2")], None)]);
    for (wait, calls, price) in [(0, 1, 0.23), (3000, 1, 0.23), (700, 2, 0.23), (3700, 3, 0.2)] {
        pass(wait).await;
        assert_eq!((hourly(&provider).await[0], aws.sent(PRODUCTS, "Action").len()), (Some(price), calls));
    }
}

#[tokio::test]
async fn the_settings_prevail_and_are_not_mixed_with_another_currency() {
    for (name, currency, offered, calls) in
        [("workers", "EUR", Some(0.5), 0), ("m5.large", "USD", Some(0.5), 1), ("m5.large", "EUR", None, 0)]
    {
        let settings =
            Settings { prices: [(name.into(), 0.5)].into(), currency: currency.into(), ..Settings::default() };
        let (aws, provider) = Script::start_with(settings).await;
        aws.on(LIST, [mixed(100)]);
        aws.on(PRODUCTS, [on_demand()]);
        let price = provider.groups().await.unwrap().remove(0).offerings.remove(0).price;
        assert_eq!(price, offered.map(|hourly| Price::hourly(hourly, currency)));
        assert_eq!(aws.sent(PRODUCTS, "Action").len(), calls);
    }
}
