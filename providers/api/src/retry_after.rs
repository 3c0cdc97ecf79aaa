//! HTTP's `Retry-After` header.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

/// However long a server asks us to wait, we ask again after this, so that one bad header cannot stop us for days.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

/// The wait that a `Retry-After` header asks for, as seconds or as a date, up to [`LONGEST_RETRY_AFTER`].
pub fn parse_retry_after(header: &str) -> Option<Duration> {
    let header = header.trim();
    let wait = if !header.is_empty() && header.bytes().all(|byte| byte.is_ascii_digit()) {
        Duration::from_secs(header.parse().unwrap_or(u64::MAX))
    } else {
        let date = DateTimeParser::new().parse_timestamp(header).ok()?;
        date.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_and_bounded() {
        for (header, wait) in [
            (" 7 ", Some(Duration::from_secs(7))),
            ("99999999999999999999999", Some(LONGEST_RETRY_AFTER)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(Duration::ZERO)),
            ("Tue, 01 Jan 2999 00:00:00 GMT", Some(LONGEST_RETRY_AFTER)),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(parse_retry_after(header), wait, "{header:?}");
        }
    }
}
