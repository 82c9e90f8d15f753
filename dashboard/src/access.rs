//! Decides who is served: a known host name, our own origin, and the token.

use std::env;
use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::cookie::{Cookie, SameSite};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::Next;
use actix_web::{HttpRequest, HttpResponse, ResponseError, web};
use subtle::ConstantTimeEq;

use crate::pages;
use crate::parameters::Parameters;
use crate::refusal::Refusal;
use crate::tickets::Tickets;

/// Lists, with commas between, further names under which the dashboard is reached.
const HOSTS_VARIABLE: &str = "CALLSHEET_DASHBOARD_HOSTS";
/// A second token, which opens only `/metrics`. Whoever sets up a scraper can choose it before the cluster starts.
const METRICS_VARIABLE: &str = "CALLSHEET_METRICS_TOKEN";
const COOKIE_PREFIX: &str = "callsheet-";

/// What a request has to match.
pub struct Gate {
    token: String,
    metrics_token: String,
    port: u16,
    machine: String,
    listed_hosts: Vec<String>,
    tickets: Tickets,
}

enum Admission {
    Serve,
    /// The token or a ticket came in a link: trade it for a cookie, so that it leaves the address bar.
    Redirect,
}

/// The middleware in front of every route.
pub async fn guard(
    gate: web::Data<Gate>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let response = match gate.admit(request.request()) {
        Ok(Admission::Serve) => return Ok(next.call(request).await?.map_into_boxed_body()),
        Ok(Admission::Redirect) => gate.redirect(request.request()),
        Err(refusal) if text(request.request(), "accept").is_some_and(|types| types.starts_with("text/html")) => {
            pages::refused(&refusal)
        }
        Err(refusal) => refusal.error_response(),
    };
    Ok(request.into_response(response))
}

impl Gate {
    pub fn new(token: String, port: u16) -> Self {
        let machine = callsheet_os::host_name();
        let listed = env::var(HOSTS_VARIABLE).unwrap_or_default();
        let listed_hosts = listed.split(',').map(|host| split_port(host.trim()).0.to_owned()).collect();
        let metrics_token = env::var(METRICS_VARIABLE).unwrap_or_default().trim().to_owned();
        Self { token, metrics_token, port, machine, listed_hosts, tickets: Tickets::default() }
    }

    fn admit(&self, request: &HttpRequest) -> Result<Admission, Refusal> {
        self.check_host(request)?;
        self.check_origin(request)?;
        if request.path() == "/health" || request.path() == "/metrics" && bears(request, &self.metrics_token) {
            return Ok(Admission::Serve);
        }
        let linked = |name| Parameters::of(request).ok().filter(|_| pages::exists(request.path()))?.text(name);
        if let Some(ticket) = linked("ticket") {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            if self.tickets.redeem(&ticket, &self.token, now) || self.carries_token(request) {
                return Ok(Admission::Redirect);
            }
            let reason = "a notebook's link lets in one browser, within ten minutes; run its cell again, \
                          or open the link that `callsheet status` prints";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, reason));
        }
        let reason = match linked("token") {
            Some(token) if self.is_token(&token) => return Ok(Admission::Redirect),
            Some(_) => "the token in this link is not this cluster's; `callsheet status` prints the current link",
            None if self.carries_token(request) => return Ok(Admission::Serve),
            None => {
                "this cluster's token is needed; open the link that `callsheet status` prints, \
                 or send its token as `Authorization: Bearer TOKEN`"
            }
        };
        Err(Refusal::new(StatusCode::UNAUTHORIZED, reason))
    }

    /// A stranger can point a name of their own at this address, but not a number or one of our names.
    fn check_host(&self, request: &HttpRequest) -> Result<(), Refusal> {
        let (name, _) = split_port(text(request, "host").unwrap_or_default());
        let is_own = ["localhost", &self.machine].iter().any(|own| same_name(own, name));
        if is_own || self.is_listed(name) || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
            return Ok(());
        }
        let reason = format!(
            "the host name `{name}` is not known here; use the scheduler's IP address, \
             or start the scheduler with that name in {HOSTS_VARIABLE}"
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, reason))
    }

    fn check_origin(&self, request: &HttpRequest) -> Result<(), Refusal> {
        // The browser's own verdict holds even where a proxy has rewritten `Host`. Plain HTTP to a remote host has none.
        let allowed = match (text(request, "sec-fetch-site"), text(request, "origin")) {
            (Some("same-origin" | "none"), _) | (None, None) => true,
            (Some(_), origin) => origin.is_none() && text(request, "sec-fetch-dest") == Some("document"),
            (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, authority)| {
                let is_addressed = |name| text(request, name).is_some_and(|host| same_name(host, authority));
                is_addressed("host") || is_addressed("x-forwarded-host") || self.is_listed(split_port(authority).0)
            }),
        };
        let reason = "requests from other origins are refused; a proxy should pass on `Host` or `X-Forwarded-Host`";
        if allowed { Ok(()) } else { Err(Refusal::new(StatusCode::FORBIDDEN, reason)) }
    }

    fn is_listed(&self, name: &str) -> bool {
        self.listed_hosts.iter().any(|listed| same_name(listed, name))
    }

    fn is_token(&self, offered: &str) -> bool {
        is_same_token(&self.token, offered)
    }

    fn carries_token(&self, request: &HttpRequest) -> bool {
        // Other programs on this host set cookies too, and a malformed one of theirs must not lock the user out.
        let ours = |pair| {
            Cookie::parse_encoded(pair)
                .is_ok_and(|cookie| cookie.name().starts_with(COOKIE_PREFIX) && self.is_token(cookie.value()))
        };
        let mut lines = request.headers().get_all(header::COOKIE);
        bears(request, &self.token)
            || lines.any(|line| String::from_utf8_lossy(line.as_bytes()).split(';').map(str::to_owned).any(ours))
    }

    fn redirect(&self, request: &HttpRequest) -> HttpResponse {
        // Browsers share cookies between ports, so the name holds ours and the one dialled, which differ in a tunnel.
        // With no path given, the browser confines the cookie to a proxy's prefix.
        let dialled = split_port(text(request, "host").unwrap_or_default()).1.unwrap_or(self.port);
        let cookie = Cookie::build(format!("{COOKIE_PREFIX}{}-{dialled}", self.port), &self.token)
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(request.app_config().secure() || text(request, "x-forwarded-proto") == Some("https"))
            .finish();
        let is_other = |pair: &&str| !pair.starts_with("token=") && !pair.starts_with("ticket=");
        let others: Vec<&str> = request.query_string().split('&').filter(is_other).collect();
        let query = if others.is_empty() { String::new() } else { format!("?{}", others.join("&")) };
        HttpResponse::SeeOther()
            .insert_header((header::LOCATION, format!(".{}{query}", request.path())))
            .insert_header((header::SET_COOKIE, cookie.encoded().to_string()))
            .finish()
    }
}

fn is_same_token(known: &str, offered: &str) -> bool {
    !offered.is_empty() && bool::from(offered.as_bytes().ct_eq(known.as_bytes()))
}

fn bears(request: &HttpRequest, token: &str) -> bool {
    let offered = text(request, "authorization").and_then(|value| value.split_once(' '));
    offered
        .is_some_and(|(scheme, offered)| scheme.eq_ignore_ascii_case("bearer") && is_same_token(token, offered.trim()))
}

fn text<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    // HTTP/2 has the host in the address instead.
    let authority = || request.uri().authority().filter(|_| name == "host").map(|authority| authority.as_str());
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default()).or_else(authority)
}

fn same_name(known: &str, offered: &str) -> bool {
    !known.is_empty() && known.eq_ignore_ascii_case(offered)
}

fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split = authority.rsplit_once(':').and_then(|(name, port)| Some((name, Some(port.parse().ok()?))));
    split.unwrap_or((authority, None))
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;

    const BEARER: (&str, &str) = ("authorization", "Bearer secret");

    fn gate() -> Gate {
        Gate {
            token: "secret".into(),
            metrics_token: "scraper".into(),
            port: 8787,
            machine: "node7".into(),
            listed_hosts: vec!["hub.example".into()],
            tickets: Tickets::default(),
        }
    }

    fn request(uri: &str, headers: &[(&str, &str)]) -> HttpRequest {
        let request = TestRequest::with_uri(uri).insert_header(("host", "127.0.0.1:8787"));
        headers.iter().fold(request, |request, header| request.insert_header(*header)).to_http_request()
    }

    fn status(uri: &str, headers: &[(&str, &str)]) -> u16 {
        match gate().admit(&request(uri, headers)) {
            Ok(Admission::Serve) => 200,
            Ok(Admission::Redirect) => 303,
            Err(refusal) => refusal.status_code().as_u16(),
        }
    }

    #[test]
    fn only_health_is_served_without_the_token() {
        for (uri, headers, expected) in [
            ("/health", &[][..], 200),
            ("/", &[], 401),
            ("/static/css/base.css", &[], 401),
            ("/?token=secret", &[], 303),
            ("/?token=", &[], 401),
            ("/?ticket=1.a.00", &[], 401),
            ("/?ticket=1.a.00", &[BEARER], 303),
            ("/?token=stale", &[BEARER], 401),
            ("/api/v1/status?token=secret", &[], 401),
            ("/api/v1/status", &[BEARER], 200),
            ("/metrics", &[], 401),
            ("/metrics", &[("authorization", "Bearer scraper")], 200),
            ("/api/v1/status", &[("authorization", "Bearer scraper")], 401),
            ("/api/v1/status", &[("authorization", "Bearer secre")], 401),
            ("/", &[("cookie", "broken; é=é; callsheet-1-1=other; callsheet-8787-8787=secret")], 200),
            ("/", &[("cookie", "callsheet-8787-8787=other")], 401),
        ] {
            assert_eq!(status(uri, headers), expected, "{uri} {headers:?}");
        }
    }

    #[test]
    fn a_host_is_a_number_or_one_of_our_names() {
        for host in ["localhost:9000", "[::1]:8787", "[::1]", "10.1.2.3", "NODE7:8787", "hub.example"] {
            assert_eq!(status("/", &[BEARER, ("host", host)]), 200, "{host}");
        }
        for host in ["", "other.example", "node7.other.example", "127.0.0.1.other.example:8787"] {
            assert_eq!(status("/", &[BEARER, ("host", host)]), 403, "{host}");
        }
    }

    #[test]
    fn another_origin_may_only_link_to_us() {
        for (headers, expected) in [
            (&[("origin", "http://127.0.0.1:8787")][..], 200),
            (&[("origin", "http://127.0.0.1:8888")], 403),
            (&[("origin", "null")], 403),
            (&[("origin", "https://hub.example")], 200),
            (&[("origin", "http://proxy:81"), ("x-forwarded-host", "proxy:81")], 200),
            (&[("origin", "https://proxy"), ("sec-fetch-site", "same-origin")], 200),
            (&[("sec-fetch-site", "same-site"), ("sec-fetch-dest", "script")], 403),
            (&[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")], 200),
        ] {
            assert_eq!(status("/", &[&[BEARER], headers].concat()), expected, "{headers:?}");
        }
    }

    #[test]
    fn a_link_loses_its_token_and_keeps_the_rest() {
        let response = gate().redirect(&request("/transfers?token=secret&worker=a%20b", &[("host", "localhost:9000")]));
        let header = |name| response.headers().get(name).unwrap().to_str().unwrap();
        assert_eq!(header("location"), "./transfers?worker=a%20b");
        assert_eq!(header("set-cookie"), "callsheet-8787-9000=secret; HttpOnly; SameSite=Lax");
    }
}
