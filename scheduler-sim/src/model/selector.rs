//! Label selectors, checked and put in a canonical order.

use std::fmt;

use smol_str::SmolStr;

use crate::{Labels, wire};

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Test {
    pub key: SmolStr,
    pub operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Operator {
    In(Vec<SmolStr>),
    NotIn(Vec<SmolStr>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
}

impl Test {
    pub fn one_of(key: impl Into<SmolStr>, values: impl IntoIterator<Item = SmolStr>) -> Self {
        Self { key: key.into(), operator: Operator::In(sorted(values)) }
    }

    /// `None` if the scheduler would find the requirement malformed.
    pub fn parse(requirement: &wire::Requirement) -> Option<Self> {
        let wire::Requirement { key, operator, values } = requirement;
        if !is_label_key(key) || !values.iter().all(|value| value.is_empty() || is_name(value)) {
            return None;
        }
        let operator = match (operator.as_str(), values.as_slice()) {
            ("In", [_, ..]) => Operator::In(sorted(values.iter().cloned())),
            ("NotIn", [_, ..]) => Operator::NotIn(sorted(values.iter().cloned())),
            ("Exists", []) => Operator::Exists,
            ("DoesNotExist", []) => Operator::DoesNotExist,
            ("Gt", [bound]) => Operator::Gt(bound.parse().ok()?),
            ("Lt", [bound]) => Operator::Lt(bound.parse().ok()?),
            _ => return None,
        };
        Some(Self { key: key.clone(), operator })
    }

    /// The values that pass, if they are a finite list.
    pub fn values(&self) -> Option<&[SmolStr]> {
        if let Operator::In(values) = &self.operator { Some(values) } else { None }
    }

    #[inline]
    pub fn passes(&self, value: Option<&SmolStr>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt(bound) => number().is_some_and(|number| number > *bound),
            Operator::Lt(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// In `kubectl`'s selector syntax.
impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.operator {
            Operator::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Operator::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
            Operator::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Operator::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt(bound) => write!(f, "{key}>{bound}"),
            Operator::Lt(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

/// Tests that must all pass. Without any, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Selector(Vec<Test>);

impl Selector {
    pub fn nothing() -> Self {
        Self(vec![Test::one_of("", [])])
    }

    pub fn of_labels(labels: &Labels) -> Self {
        labels.iter().map(|(key, value)| Test::one_of(key.clone(), [value.clone()])).collect()
    }

    /// An absent or malformed selector selects nothing.
    pub fn parse(selector: Option<&wire::LabelSelector>) -> Self {
        let tests = selector.and_then(|selector| {
            let pairs = Self::of_labels(&selector.match_labels).0.into_iter().map(Some);
            pairs.chain(selector.match_expressions.iter().map(Test::parse)).collect()
        });
        tests.unwrap_or_else(Self::nothing)
    }

    pub fn of_controller(selector: &wire::ControllerSelector) -> Self {
        match selector {
            wire::ControllerSelector::Pairs(labels) => Self::of_labels(labels),
            wire::ControllerSelector::Selector(selector) => Self::parse(Some(selector)),
        }
    }

    pub fn tests(&self) -> &[Test] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn matches(&self, labels: &Labels) -> bool {
        self.first_failure(labels).is_none()
    }

    #[inline]
    pub fn first_failure(&self, labels: &Labels) -> Option<&Test> {
        self.0.iter().find(|test| !test.passes(labels.get(&test.key)))
    }
}

impl FromIterator<Test> for Selector {
    fn from_iter<I: IntoIterator<Item = Test>>(tests: I) -> Self {
        Self(sorted(tests))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            f.write_str("any labels")
        } else if *self == Self::nothing() {
            f.write_str("an absent selector")
        } else {
            f.write_str(&self.0.iter().map(Test::to_string).collect::<Vec<_>>().join(","))
        }
    }
}

/// Sorted and without repeats, so that equal sets compare equal.
pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items.dedup();
    items.shrink_to_fit();
    items
}

fn is_label_key(key: &str) -> bool {
    let is_dns_label = |part: &str| is_word(part, |byte| byte.is_ascii_lowercase() || byte == b'-');
    match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_name(name),
        None => is_name(key),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |byte| byte.is_ascii_alphabetic() || b"-_.".contains(&byte))
}

/// Made of digits and `allowed` bytes, with a letter or digit at each end.
fn is_word(text: &str, allowed: impl Fn(u8) -> bool) -> bool {
    let bytes = text.as_bytes();
    [bytes.first(), bytes.last()].iter().all(|end| end.is_some_and(u8::is_ascii_alphanumeric))
        && bytes.iter().all(|&byte| byte.is_ascii_digit() || allowed(byte))
}
