//! The Price List API.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use tidewater_provider::ProviderError;

use super::{Api, Call, Content};
use crate::Service;

/// A filter's value has at most 1,024 characters.
const TYPES_A_CALL: usize = 40;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    /// Each string holds a [`Listing`] in JSON.
    price_list: Vec<String>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
struct Listing {
    product: Product,
    terms: Terms,
}

#[derive(Deserialize)]
struct Product {
    attributes: Attributes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attributes {
    instance_type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Terms {
    on_demand: BTreeMap<String, Term>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Term {
    price_dimensions: BTreeMap<String, Dimension>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dimension {
    /// By currency.
    price_per_unit: BTreeMap<String, String>,
}

/// AWS writes prices as text, and gives 0 for what is not sold that way.
pub(super) fn parse_price(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}

impl Api {
    /// The price of an hour of Linux on demand, for those of the types that have one in this currency.
    pub async fn on_demand_prices(&self, types: &[&str], currency: &str) -> Result<Vec<(String, f64)>, ProviderError> {
        let (call, region) = (Call { service: Service::Pricing, action: "GetProducts" }, self.region().await?);
        let terms = [
            ("regionCode", region),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", "Shared"),
        ];
        let mut prices = Vec::new();
        for types in types.chunks(TYPES_A_CALL) {
            let mut filters =
                terms.map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value})).to_vec();
            filters.push(json!({"Type": "ANY_OF", "Field": "instanceType", "Value": types.join(",")}));
            let request = &json!({"ServiceCode": "AmazonEC2", "Filters": filters, "MaxResults": 100});
            let pages = call.every_page(|token| async move {
                let mut request = request.clone();
                if let Some(token) = token {
                    request["NextToken"] = token.into();
                }
                let content = Content::Json { target: "AWSPriceListService.GetProducts", body: request.to_string() };
                let page: Page =
                    serde_json::from_slice(&self.read(call, content).await?).map_err(|_| call.unreadable())?;
                Ok((
                    page.price_list.iter().filter_map(|listing| price_in(listing, currency)).collect(),
                    page.next_token,
                ))
            });
            prices.extend(pages.await?);
        }
        Ok(prices)
    }
}

fn price_in(listing: &str, currency: &str) -> Option<(String, f64)> {
    let Listing { product, terms } = serde_json::from_str(listing).ok()?;
    let mut dimensions = terms.on_demand.values().flat_map(|term| term.price_dimensions.values());
    let price = dimensions.find_map(|dimension| parse_price(dimension.price_per_unit.get(currency)?))?;
    Some((product.attributes.instance_type, price))
}
