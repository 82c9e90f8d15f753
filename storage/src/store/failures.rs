//! Which failures are tried again, and what the user is told of the others.

use std::error::Error as StdError;
use std::io;
use std::time::{Duration, Instant};

use object_store::client::{HttpError, HttpErrorKind};
use object_store::{BackoffConfig, Error, RetryConfig};

use super::connect::Settings;

const RETRIES_MAX: usize = 12;
const RETRY_TIME: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const STATUS_MARK: &str = "status code: ";

/// For throttling, servers' errors, and connections that break before a reply or in the middle of an object.
pub(super) fn retry_config() -> RetryConfig {
    let backoff = BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: Duration::from_secs(10), base: 3.0 };
    RetryConfig { backoff, max_retries: RETRIES_MAX, retry_timeout: RETRY_TIME }
}

fn causes(error: &Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(Some(error as &(dyn StdError + 'static)), |&error| error.source())
}

/// Covers what object_store does not try again: a listing or another reply that breaks off, and an upload whose
/// completion was repeated because its reply was lost.
pub(super) async fn retried<T, F: Future<Output = Result<T, Error>>>(request: impl Fn() -> F) -> Result<T, Error> {
    let is_passing = |error: &Error| {
        let mut kinds = causes(error).filter_map(|cause| Some(cause.downcast_ref::<HttpError>()?.kind()));
        kinds.any(|kind| !matches!(kind, HttpErrorKind::Connect | HttpErrorKind::InvalidRequest))
            || code(&error.to_string()) == Some("NoSuchUpload")
    };
    let began = Instant::now();
    for retry in 1..=RETRIES_MAX as u32 {
        match request().await {
            Err(error) if is_passing(&error) && began.elapsed() < RETRY_TIME => {}
            outcome => return outcome,
        }
        tokio::time::sleep(FIRST_PAUSE * retry).await;
    }
    request().await
}

/// The status of the reply, such as `403 Forbidden`. The library has it only in its text.
fn status(text: &str) -> Option<&str> {
    text.split_once(STATUS_MARK)?.1.split(':').next()
}

/// The store's name for the error, such as `NoSuchBucket`.
fn code(text: &str) -> Option<&str> {
    let code = text.split_once("<Code>")?.1.split_once('<')?.0;
    code.bytes().all(|byte| byte.is_ascii_alphanumeric()).then_some(code)
}

/// Whether a read failed because the object has been deleted or has shrunk.
pub(super) fn is_gone(error: &Error) -> bool {
    matches!(error, Error::NotFound { .. }) || status(&error.to_string()).is_some_and(|own| own.starts_with("416"))
}

pub(super) fn remedy(scheme: &str) -> &'static str {
    match scheme {
        "s3" => {
            "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, AWS_REGION and AWS_ENDPOINT_URL, or \
             set AWS_SKIP_SIGNATURE=true for a public bucket"
        }
        "gs" => "check GOOGLE_APPLICATION_CREDENTIALS, or set GOOGLE_SKIP_SIGNATURE=true for a public bucket",
        "az" => "check AZURE_STORAGE_ACCOUNT_NAME and its key, token or identity",
        _ => "check the address, or download the file first",
    }
}

/// A store's reply may quote the request with its key and token, so only its status and code are passed on.
pub(super) fn explain(error: &Error, scheme: &str) -> io::Error {
    let text = error.to_string();
    let why = match (error, status(&text), code(&text)) {
        (Error::NotFound { .. }, _, code) => {
            let what = if code.is_some_and(|code| code.contains("Bucket")) { "bucket" } else { "object or bucket" };
            return io::Error::new(io::ErrorKind::NotFound, format!("there is no such {what}"));
        }
        (Error::NotSupported { .. }, ..) => "the server does not send parts of a file".to_owned(),
        (_, Some(status), Some(code)) => format!("the server answered {status} ({code})"),
        (_, Some(status), None) => format!("the server answered {status}"),
        (_, None, Some(code)) => format!("the server answered {code}"),
        _ if text.contains("returned error response") => "the server answered with an error".to_owned(),
        _ => without_secrets(causes(error).last().map(ToString::to_string).unwrap_or_default()),
    };
    let is_denied = matches!(error, Error::PermissionDenied { .. });
    let kind = if is_denied { io::ErrorKind::PermissionDenied } else { io::ErrorKind::Other };
    io::Error::new(kind, format!("{why}; {}", remedy(scheme)))
}

/// A setting that cannot be parsed is quoted in its error.
fn without_secrets(text: String) -> String {
    let is_secret = |name: &str| ["KEY", "SECRET", "TOKEN", "SAS"].iter().any(|word| name.contains(word));
    let secrets = Settings::from_environment().0.into_iter().filter(|(name, value)| is_secret(name) && value.len() > 3);
    secrets.fold(text, |text, (name, value)| text.replace(&value, &format!("${name}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_reply_only_the_status_and_the_code_are_told() {
        let reply = "Server returned non-2xx status code: 400 Bad Request: <Error><Code>ExpiredToken</Code>\
                     <Token-0>hush</Token-0></Error>";
        let told = explain(&Error::Generic { store: "S3", source: reply.into() }, "s3").to_string();
        assert!(
            told.starts_with("the server answered 400 Bad Request (ExpiredToken); check") && !told.contains("hush")
        );
    }
}
