//! Weekly time spans.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const DAY: i64 = 86_400;
const WEEK: i64 = 7 * DAY;
const DAY_NAMES: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// A weekly time span in UTC: `22:00-06:00`, `Sat-Sun 00:00-24:00` or `Mon,Thu 01:00-03:00`.
///
/// A span that passes midnight belongs to the day on which it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    text: String,
    /// Seconds after Monday's midnight.
    starts: Vec<i64>,
    length: i64,
}

impl Window {
    /// How long until the window is open; zero while it is.
    pub fn opens_in(&self, now: Timestamp) -> Duration {
        // The epoch was a Thursday.
        let into_week = now.as_second() + 3 * DAY;
        let waits = self.starts.iter().map(|start| match (into_week - start).rem_euclid(WEEK) {
            since if since < self.length => 0,
            since => WEEK - since,
        });
        Duration::from_secs(waits.min().unwrap_or(WEEK).unsigned_abs())
    }

    fn parse(text: &str) -> Option<Self> {
        let (days, hours) = text.trim().rsplit_once(' ').unwrap_or(("Mon-Sun", text.trim()));
        let (from, to) = hours.split_once('-')?;
        let (from, to) = (time_of_day(from)?, time_of_day(to)?);
        let mut starts = Vec::new();
        for span in days.split(',') {
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let (first, last) = (day_number(first)?, day_number(last)?);
            starts.extend((0..=(last - first).rem_euclid(7)).map(|later| (first + later) * DAY + from));
        }
        let length = if to > from { to - from } else { to + DAY - from };
        (from != to).then(|| Self { text: text.to_owned(), starts, length })
    }
}

fn time_of_day(text: &str) -> Option<i64> {
    let (hour, minute) = text.split_once(':')?;
    let (hour, minute) = (i64::from(hour.parse::<u8>().ok()?), i64::from(minute.parse::<u8>().ok()?));
    Some(hour * 3600 + minute * 60).filter(|seconds| minute < 60 && *seconds <= DAY)
}

fn day_number(name: &str) -> Option<i64> {
    DAY_NAMES.iter().position(|day| day.eq_ignore_ascii_case(name.trim())).map(|number| number as i64)
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text)
            .ok_or_else(|| format!("{text:?} is not a window such as \"22:00-06:00\" or \"Sat-Sun 00:00-24:00\""))
    }
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Window> for String {
    fn from(window: Window) -> Self {
        window.text
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours_until(window: &str, now: &str) -> u64 {
        window.parse::<Window>().unwrap().opens_in(now.parse().unwrap()).as_secs() / 3600
    }

    #[test]
    fn a_window_past_midnight_belongs_to_its_first_day() {
        let saturday = |time: &str| format!("2027-01-02T{time}:00Z");
        assert_eq!(hours_until("fri 22:00-06:00", &saturday("05:00")), 0);
        assert_eq!(hours_until("Sat-Mon 22:00-06:00", &saturday("05:00")), 17);
        assert_eq!(hours_until("Mon,Thu 01:00-03:00", &saturday("01:00")), 48);
        assert_eq!(hours_until("00:00-24:00", &saturday("23:59")), 0);
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "22-06", "Monday 01:00-02:00", "01:00-01:00", "01:60-02:00", "01:00-25:00"] {
            assert!(text.parse::<Window>().is_err(), "{text:?}");
        }
    }
}
