//! Amounts of cpu, memory and other resources, in the scheduler's integer units.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;
use tidewater_base::Quantity;

const EPHEMERAL: &str = "ephemeral-storage";

/// An amount for every resource; one that is not named is zero. Amounts may be negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    /// Millicores.
    pub cpu: i64,
    /// Bytes of memory.
    pub memory: i64,
    /// Bytes of ephemeral storage.
    pub ephemeral: i64,
    /// Pod slots.
    pub pods: i64,
    /// Every other resource.
    pub other: OtherResources,
}

/// Extended resources and huge pages. Read and written through [`Resources::get`] and [`Resources::set`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OtherResources(
    /// Sorted by name and free of zeros, so that equal amounts compare equal.
    Vec<(SmolStr, i64)>,
);

impl OtherResources {
    /// Where a resource is, or else where it would go.
    fn place_of(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(name))
    }
}

impl Resources {
    /// Converts as the scheduler does: cpu up to millicores, the rest up to whole units.
    pub fn from_quantities<N: AsRef<str>, Q: std::borrow::Borrow<Quantity>>(
        quantities: impl IntoIterator<Item = (N, Q)>,
    ) -> Self {
        let mut resources = Self::default();
        for (name, quantity) in quantities {
            resources.set(name.as_ref(), quantity.borrow().amount_of(name.as_ref()));
        }
        resources
    }

    /// The amounts that are not zero, in the API's form.
    pub fn to_quantities(&self) -> BTreeMap<SmolStr, Quantity> {
        self.iter().map(|(name, amount)| (name.into(), Quantity::from_amount(name, amount))).collect()
    }

    /// The amount of the resource with this Kubernetes name.
    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            EPHEMERAL => self.ephemeral,
            "pods" => self.pods,
            _ => self.other.place_of(name).map_or(0, |at| self.other.0[at].1),
        }
    }

    /// Sets the amount of the resource with this Kubernetes name.
    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            EPHEMERAL => self.ephemeral = amount,
            "pods" => self.pods = amount,
            _ => match (self.other.place_of(name), amount) {
                (Ok(at), 0) => drop(self.other.0.remove(at)),
                (Ok(at), _) => self.other.0[at].1 = amount,
                (Err(_), 0) => {}
                (Err(at), _) => self.other.0.insert(at, (name.into(), amount)),
            },
        }
    }

    /// The amounts that are not zero: cpu, memory, ephemeral storage, pods, then the rest by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        [("cpu", self.cpu), ("memory", self.memory), (EPHEMERAL, self.ephemeral), ("pods", self.pods)]
            .into_iter()
            .filter(|(_, amount)| *amount != 0)
            .chain(self.extended())
    }

    /// The extended resources and huge pages.
    #[inline]
    pub fn extended(&self) -> impl Iterator<Item = (&str, i64)> {
        self.other.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// A rough size for ordering, in millicores: the cpu, or the memory at two GiB a core if that is more.
    pub fn bulk(&self) -> i64 {
        self.cpu.max(self.memory >> 21)
    }

    /// The largest share of `whole` that any of these amounts is, among the resources that `whole` has.
    #[inline]
    pub fn dominant_share(&self, whole: &Self) -> f64 {
        let share = |part: i64, whole: i64| if whole > 0 { part as f64 / whole as f64 } else { 0.0 };
        let common = (share(self.cpu, whole.cpu).max(share(self.memory, whole.memory)))
            .max(share(self.pods, whole.pods).max(share(self.ephemeral, whole.ephemeral)));
        self.extended().fold(common, |most, (name, amount)| most.max(share(amount, whole.get(name))))
    }

    /// Adds `other`, saturating.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    /// Subtracts `other`, saturating.
    #[inline]
    pub fn sub(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }

    /// Whether there is enough of everything that `request` asks for. A deficit in anything else is no obstacle.
    #[inline]
    pub fn covers(&self, request: &Self) -> bool {
        let enough = |have: i64, need: i64| need <= have || need <= 0;
        enough(self.cpu, request.cpu)
            && enough(self.memory, request.memory)
            && enough(self.pods, request.pods)
            && enough(self.ephemeral, request.ephemeral)
            && request.other.0.iter().all(|(name, need)| enough(self.get(name), *need))
    }

    /// Whether a sum has reached the end of its range, so that it cannot be undone.
    #[inline]
    pub(crate) fn has_saturated(&self) -> bool {
        let is_extreme = |amount| matches!(amount, i64::MIN | i64::MAX);
        [self.cpu, self.memory, self.ephemeral, self.pods].into_iter().any(is_extreme)
            || self.extended().any(|(_, amount)| is_extreme(amount))
    }

    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        self.cpu = operation(self.cpu, other.cpu);
        self.memory = operation(self.memory, other.memory);
        self.ephemeral = operation(self.ephemeral, other.ephemeral);
        self.pods = operation(self.pods, other.pods);
        for (name, amount) in &other.other.0 {
            self.set(name, operation(self.get(name), *amount));
        }
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut resources = Self::default();
        for (name, amount) in BTreeMap::<SmolStr, i64>::deserialize(deserializer)? {
            resources.set(&name, amount);
        }
        Ok(resources)
    }
}

/// An amount as people write it, without the resource's name: `250m` or `1.5` for cpu, `7.7 GiB` for bytes.
pub fn human_amount(resource: &str, amount: i64) -> String {
    match resource {
        "cpu" if amount != 0 && amount.unsigned_abs() < 1000 => format!("{amount}m"),
        "cpu" => (amount as f64 / 1000.0).to_string(),
        _ if is_bytes(resource) => human_bytes(amount, 1),
        _ => amount.to_string(),
    }
}

pub(crate) fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "storage" | EPHEMERAL) || resource.starts_with("hugepages-")
}

pub(crate) fn human_bytes(bytes: i64, decimals: i32) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.unsigned_abs().checked_ilog(1024).unwrap_or(0);
    let scale = 10f64.powi(decimals);
    let rounded = (bytes as f64 / 1024f64.powi(power as i32) * scale).round() / scale;
    format!("{rounded} {}", UNITS[power as usize])
}
