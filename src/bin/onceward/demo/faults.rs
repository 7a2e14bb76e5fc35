//! Lets a request ask the demo to be slow, or to fail.
//!
//! The wishes travel in headers because headers are no part of the fingerprint: the retry can leave them out and
//! still be the same request.

use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use super::error::{DemoError, header};

const MAX_DELAY: Duration = Duration::from_secs(15 * 60);

/// `Demo-Fail: 503` answers with that status and does nothing. `Demo-Delay: 5s` does the work, then holds the answer.
pub async fn on_request(request: Request, next: Next) -> Result<Response, DemoError> {
    let delay = header(request.headers(), "demo-delay").map(|text| parse_delay(&text)).transpose()?;
    let failure = header(request.headers(), "demo-fail").map(|text| parse_status(&text)).transpose()?;
    let answer = match failure {
        Some(status) => Err(DemoError(status, "failed as Demo-Fail asked; nothing was recorded".into())),
        None => Ok(next.run(request).await),
    };
    if let Some(delay) = delay {
        tokio::time::sleep(delay).await;
    }
    answer
}

fn parse_delay(text: &str) -> Result<Duration, DemoError> {
    let delay = humantime::parse_duration(text).ok().filter(|delay| *delay <= MAX_DELAY);
    delay.ok_or_else(|| DemoError::invalid("Demo-Delay must be a duration of at most 15m, such as 500ms or 5s"))
}

fn parse_status(text: &str) -> Result<StatusCode, DemoError> {
    let status = text.parse::<StatusCode>().ok().filter(|status| status.is_client_error() || status.is_server_error());
    status.ok_or_else(|| DemoError::invalid("Demo-Fail must be a status from 400 to 599"))
}
