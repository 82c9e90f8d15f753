//! The routes that programs read.

use actix_web::http::header::ContentType;
use actix_web::web::{self, Data, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};

use crate::mirror::Mirror;
use crate::parameters::Parameters;
use crate::refusal::Refusal;
use crate::stream;
use crate::topics::Subscription;

const LIMIT_DEFAULT: u64 = 1_000;
const LIMIT_MAX: u64 = 10_000;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/health", web::get().to(async || "ok\n"))
        .route("/api/v1/status", web::get().to(status))
        .route("/api/v1/transfers", web::get().to(transfers))
        .route("/api/v1/updates", web::get().to(updates))
        .route("/api/v1/events", web::get().to(stream::events));
}

async fn status(request: HttpRequest, mirror: Data<Mirror>) -> Result<HttpResponse, Refusal> {
    Parameters::of(&request)?.finish()?;
    Ok(HttpResponse::Ok().json(&*mirror.status().await?))
}

async fn transfers(request: HttpRequest, mirror: Data<Mirror>) -> Result<HttpResponse, Refusal> {
    let mut parameters = Parameters::of(&request)?;
    let cursor = parameters.number("cursor", 0..=u64::MAX)?.unwrap_or(0);
    let limit = parameters.number("limit", 1..=LIMIT_MAX)?.unwrap_or(LIMIT_DEFAULT);
    let worker = parameters.text("worker");
    parameters.finish()?;
    let log = mirror.transfers().await?;
    if cursor > log.end() {
        let end = log.end();
        let reason = format!("`cursor` is {cursor}, but the log ends at {end}; after a restart, begin again from 0");
        return Err(Refusal::bad_request(reason));
    }
    Ok(json(log.read(cursor, worker.as_deref(), limit).json))
}

async fn updates(request: HttpRequest, mirror: Data<Mirror>) -> Result<HttpResponse, Refusal> {
    Ok(json(Subscription::of(&request, mirror.run())?.advance(&mirror).await?.json))
}

fn json(body: String) -> HttpResponse {
    HttpResponse::Ok().content_type(ContentType::json()).body(body)
}
