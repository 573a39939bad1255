//! When a failed request is sent again. The statuses, headers and backoff are those of the providers' SDKs.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use ureq::http::HeaderMap;

const MAX_RETRIES: u32 = 2;
/// An overload outlasts two retries, and a task that ends loses its conversation.
const MAX_OVERLOAD_RETRIES: u32 = 8;
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// Each backoff is shortened by a random share of at most this.
const MAX_JITTER: f64 = 0.25;

/// How a failed attempt may be retried.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    max_retries: u32,
    /// From the response's `retry-after-ms` or `Retry-After`.
    requested_delay: Option<Duration>,
}

impl RetryPolicy {
    pub const BROKEN_CONNECTION: Self = Self { max_retries: MAX_RETRIES, requested_delay: None };

    /// None if a retry cannot help. `message` is the server's explanation of `status`.
    pub fn from_response(status: u16, headers: &HeaderMap, message: &str) -> Option<Self> {
        let get_header = |name| headers.get(name)?.to_str().ok();
        let max_retries = match (get_header("x-should-retry"), status) {
            (Some("false"), _) => return None,
            // OpenAI also answers 429 when the account has no credit.
            (_, 429 | 503 | 529) if !message.contains("billing") => MAX_OVERLOAD_RETRIES,
            (Some("true"), _) | (_, 408 | 409 | 429 | 500..) => MAX_RETRIES,
            _ => return None,
        };
        let requested_delay = (get_header("retry-after-ms").and_then(|value| parse_duration(value, 1000.0)))
            .or_else(|| get_header("retry-after").and_then(parse_retry_after));
        Some(Self { max_retries, requested_delay })
    }

    /// The delay before the next attempt, or None if `retry_count` retries were all that are allowed.
    pub fn get_delay(self, retry_count: u32) -> Option<Duration> {
        let compute_backoff = || {
            let random = RandomState::new().hash_one(retry_count) as f64 / u64::MAX as f64;
            (INITIAL_BACKOFF * 2u32.pow(retry_count)).min(MAX_BACKOFF).mul_f64(1.0 - MAX_JITTER * random)
        };
        (retry_count < self.max_retries).then(|| self.requested_delay.unwrap_or_else(compute_backoff))
    }
}

/// A positive number of units, of which `units_per_second` make a second.
fn parse_duration(value: &str, units_per_second: f64) -> Option<Duration> {
    let count = value.parse::<f64>().ok().filter(|count| *count > 0.0)?;
    Some(Duration::try_from_secs_f64(count / units_per_second).unwrap_or(Duration::MAX))
}

/// `Retry-After` holds seconds or a date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    parse_duration(value, 1.0).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_delay(status: u16, headers: &[(&'static str, &str)], retry_count: u32) -> Option<f64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let policy = RetryPolicy::from_response(status, &headers.collect(), "");
        policy?.get_delay(retry_count).map(|delay| delay.as_secs_f64())
    }

    #[test]
    fn the_servers_delay_is_used_and_milliseconds_come_first() {
        assert_eq!(get_delay(429, &[("retry-after", "90")], 0), Some(90.0));
        assert_eq!(get_delay(429, &[("retry-after", "90"), ("retry-after-ms", "1500")], 0), Some(1.5));
        assert_eq!(get_delay(429, &[("retry-after", "90"), ("retry-after-ms", "soon")], 0), Some(90.0));
        assert!(get_delay(503, &[("retry-after", "Thu, 01 Jan 2099 00:00:00 GMT")], 0) > Some(1e6));
    }

    #[test]
    fn without_a_usable_delay_the_backoff_doubles_up_to_its_limit() {
        for (retry_count, expected) in [(0, 0.5), (3, 4.0), (7, 8.0)] {
            for value in ["0", "-1", "NaN", "Thu, 01 Jan 1998 00:00:00 GMT"] {
                let delay = get_delay(529, &[("retry-after", value)], retry_count).unwrap();
                assert!((expected * 0.75..=expected).contains(&delay), "{value}: {delay}");
            }
        }
    }
}
