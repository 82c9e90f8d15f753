//! The callsheet web dashboard: pages, an event stream and a JSON API, from one port.
//!
//! It is an ordinary client of the cluster. It keeps its own copy of what it shows, and refreshes that only when a
//! viewer asks, so any number of viewers cost the scheduler the same and none cost it nothing.
//!
//! This crate is an implementation detail: depend on `callsheet`.

mod access;
mod api;
mod assets;
mod board;
mod log;
mod metrics;
mod mirror;
mod pages;
mod parameters;
mod refusal;
mod report;
mod stream;
mod tasks;
mod tickets;
mod topics;

use std::net::TcpListener;
use std::{io, thread};

use actix_web::http::{StatusCode, header};
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, rt, web};
use callsheet_client::{Client, Result};
use callsheet_transport::tls::Identity;
use rustix::event::{PollFd, PollFlags, poll};

use crate::access::Gate;
use crate::mirror::Mirror;
use crate::refusal::Refusal;
pub use crate::report::Report;

/// Further connections wait in the listener's backlog. They share the scheduler's file descriptors.
const CONNECTIONS_MAX: usize = 256;
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

/// Serves the dashboard from its own thread until the process ends. It reads the cluster through `client`.
///
/// With an identity it speaks HTTPS.
pub fn start(listener: TcpListener, identity: Option<Identity>, token: String, client: Client) -> Result<()> {
    let port = listener.local_addr()?.port();
    thread::Builder::new().name("dashboard".to_owned()).spawn(move || {
        if let Err(error) = serve(listener, identity, Gate::new(token, port), client) {
            tracing::error!("the dashboard on port {port} has stopped: {error}");
        }
    })?;
    Ok(())
}

fn serve(listener: TcpListener, identity: Option<Identity>, gate: Gate, client: Client) -> io::Result<()> {
    // The server has threads and a clock that ticks. A cluster that nobody looks at does without them.
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&listener, PollFlags::IN)], None))?;

    let (gate, mirror) = (web::Data::new(gate), web::Data::new(Mirror::new(client)));
    let app = move || {
        App::new()
            .app_data(gate.clone())
            .app_data(mirror.clone())
            .wrap(from_fn(access::guard))
            .wrap(protective_headers())
            .configure(api::routes)
            .configure(assets::routes)
            .configure(pages::routes)
            .default_service(web::to(unknown))
    };
    let server = HttpServer::new(app).workers(1).max_connections(CONNECTIONS_MAX).tcp_nodelay(true).disable_signals();
    rt::System::new().block_on(async {
        match identity {
            Some(identity) => server.listen_rustls_0_23(listener, identity.server_config())?.run().await,
            None => server.listen(listener)?.run().await,
        }
    })
}

fn protective_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .add((header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::REFERRER_POLICY, "same-origin"))
        .add((header::CACHE_CONTROL, "no-store"))
}

async fn unknown(request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let reason = format!("nothing answers {} {}; the API is under /api/v1", request.method(), request.path());
    Err(Refusal::new(StatusCode::NOT_FOUND, reason))
}
