//! Reads node groups from a CSV file of machines, for clouds that have no bundled catalogue.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;
use tidewater_provider::{Group, NodeTemplate, Offering, Price, Quantity};
use tidewater_sandbox::replay::GPU;

use super::table::{self, Row};

const COLUMNS: [&str; 5] = ["cpu_milli", "memory_mib", "gpu", "count", "hourly_price"];
const MOST_SHAPES: usize = 200;
/// ISO 4217's code for no currency in particular.
const CURRENCY: &str = "XXX";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    millicores: u32,
    mebibytes: u32,
    gpus: u32,
}

/// One group for each shape, as large as the file has machines of it, and billed by the second.
pub fn read(path: &Path) -> anyhow::Result<Vec<Group>> {
    let mut groups = BTreeMap::new();
    for (shape, count, price) in table::read(path, &COLUMNS, 2, machines)? {
        let group = groups.entry(shape).or_insert_with(|| shape.group(price.clone()));
        let is_alike = group.offerings.iter().all(|offering| offering.price == price);
        ensure!(is_alike, "{}: the machines of the shape {} differ in price", path.display(), group.name);
        group.max = group.max.saturating_add(count);
        ensure!(groups.len() <= MOST_SHAPES, "{}: it has more than {MOST_SHAPES} shapes", path.display());
    }
    let groups: Vec<_> = groups.into_values().collect();
    let priced = groups.iter().flat_map(|group| &group.offerings).filter(|offering| offering.price.is_some()).count();
    ensure!(priced == 0 || priced == groups.len(), "{}: give hourly_price in every row or in none", path.display());
    Ok(groups)
}

fn machines(row: &Row) -> anyhow::Result<(Shape, u32, Option<Price>)> {
    let (millicores, mebibytes) = (row.number("cpu_milli")?, row.number("memory_mib")?);
    let shape = Shape { millicores, mebibytes, gpus: row.optional_number("gpu")?.unwrap_or(0) };
    let hourly: Option<f64> = row.optional("hourly_price", "a number such as 0.25")?;
    ensure!(hourly.is_none_or(|hourly| (0.0..=1e9).contains(&hourly)), "hourly_price must be from 0 to a billion");
    Ok((shape, row.optional_number("count")?.unwrap_or(1), hourly.map(|hourly| Price::hourly(hourly, CURRENCY))))
}

impl Shape {
    fn group(self, price: Option<Price>) -> Group {
        let mut template = NodeTemplate::linux("amd64", 0, i64::from(self.mebibytes) << 20);
        template.capacity.insert("cpu".into(), Quantity::from_millis(self.millicores.into()));
        template.capacity.extend((self.gpus > 0).then(|| (GPU.to_owned(), Quantity::from_units(self.gpus.into()))));
        template.allocatable.clone_from(&template.capacity);
        let name = format!("{}m-{}mi-{}gpu", self.millicores, self.mebibytes, self.gpus);
        Group::new(&name, 0, 0, Offering::new(&name, template, price))
    }
}
