//! Serves the files of `static/`, which the build script compiles in.

use actix_web::HttpResponse;
use actix_web::web::{self, ServiceConfig};

pub const ASSETS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

pub fn routes(config: &mut ServiceConfig) {
    for &(name, bytes) in ASSETS {
        let serve = move || async move { HttpResponse::Ok().content_type(content_type(name)).body(bytes) };
        config.route(&format!("/{name}"), web::get().to(serve));
    }
}

pub fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
