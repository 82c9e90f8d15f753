//! Tells URLs from local paths, and keeps secrets out of them.

use std::io;
use std::path::{Path, PathBuf};

const HIDDEN: &str = "***";

/// The parts of `scheme://host/key`. Only on the web is the key escaped.
#[cfg_attr(not(feature = "object-stores"), expect(dead_code))]
pub(crate) struct Url<'a> {
    pub scheme: &'a str,
    pub host: &'a str,
    pub key: &'a str,
}

fn split(path: &Path) -> Option<(&str, &str)> {
    let is_scheme = |scheme: &str| !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    path.to_str()?.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// The URL without its user, password and query, if it has any of those.
fn without_secrets(scheme: &str, rest: &str) -> Option<String> {
    // In a store `?` is also a wildcard, so there it starts a query only before `name=`.
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_query = |after: &str| {
        scheme.starts_with("http") || after == HIDDEN || after.split_once('=').is_some_and(|own| is_name(own.0))
    };
    let query = rest.match_indices('?').map(|(at, _)| at).find(|&at| is_query(&rest[at + 1..]));
    let (place, end) = query.map_or((rest, String::new()), |at| (&rest[..at], format!("?{HIDDEN}")));
    // A secret key may have a slash in it, and then what seems to be the host has no valid port.
    let host = place.split('/').next().unwrap_or_default();
    let has_bad_port = !host.ends_with(']') && host.rsplit_once(':').is_some_and(|own| own.1.parse::<u16>().is_err());
    match place.rsplit_once('@').filter(|_| host.contains('@') || has_bad_port) {
        Some((_, place)) => Some(format!("{scheme}://{HIDDEN}@{place}{end}")),
        None => query.map(|_| format!("{scheme}://{place}{end}")),
    }
}

impl<'a> Url<'a> {
    pub fn parse(path: &'a Path) -> io::Result<Self> {
        let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        let Some((scheme, rest)) = split(path) else { return refuse("it is no URL") };
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let url = Self { scheme, host, key };
        if !["s3", "gs", "az"].contains(&url.scheme) && !url.is_web() {
            return refuse("a URL must start with s3://, gs://, az://, https:// or http://");
        }
        if without_secrets(scheme, rest).is_some() {
            return refuse(
                "a URL may have no user, password or query, since paths are logged and sent to workers; put the \
                 store's keys in the environment, or download the file first",
            );
        }
        match host {
            "" => refuse("it names no bucket or host"),
            _ if !url.is_web() && host.contains(['*', '?', '[']) => refuse("it has a wildcard in its bucket; name one"),
            _ if !url.is_web() && !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_$".contains(&byte)) => {
                refuse("what follows `://` is no name of a bucket; an endpoint is given in the environment")
            }
            _ => Ok(url),
        }
    }

    pub fn is_web(&self) -> bool {
        matches!(self.scheme, "http" | "https")
    }
}

/// Whether it starts as `s3://` does, with any scheme.
pub fn is_url(path: &Path) -> bool {
    split(path).is_some()
}

/// Refuses a URL of an unknown kind, or one that may hold a secret.
pub fn check_url(path: &Path) -> io::Result<()> {
    Url::parse(path).map(drop)
}

/// The path for a message.
pub fn shown(path: &Path) -> String {
    split(path).and_then(|(scheme, rest)| without_secrets(scheme, rest)).unwrap_or_else(|| path.display().to_string())
}

/// The path for another process. A URL loses its secrets, and is still refused for them where it is used.
pub fn absolute(path: &Path) -> PathBuf {
    if is_url(path) { shown(path).into() } else { std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_a_secret_is_refused_and_never_repeated() {
        for url in [
            "s3://key:secret@bucket/a.csv",
            "s3://key:se/secret@bucket/a.csv",
            "https://secret@host/a.csv",
            "https://host/a.csv?secret",
            "az://box/a.csv?sv=1&sig=secret",
            "ftp://me:secret@host/a.csv",
        ] {
            let sent = absolute(Path::new(url));
            assert!(check_url(Path::new(url)).is_err() && check_url(&sent).is_err(), "{url}");
            assert!(!shown(Path::new(url)).contains("secret") && !sent.to_str().unwrap().contains("secret"), "{url}");
        }
    }

    #[test]
    fn wildcards_ports_and_signs_in_keys_are_no_secrets() {
        for url in
            ["s3://b/year=202?/month=1/*.csv", "gs://b/me@home.csv", "http://127.0.0.1:80/@me/a", "http://[::1]/@a"]
        {
            assert!(check_url(Path::new(url)).is_ok(), "{url}");
            assert_eq!(absolute(Path::new(url)).to_str(), Some(url));
        }
        assert!(!is_url(Path::new("./s3://b")) && absolute(Path::new("a.csv")).is_absolute());
    }
}
