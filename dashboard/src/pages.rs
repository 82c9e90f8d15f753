//! The pages. Each is a frame that its script fills from the event stream.
//!
//! All sit directly under the root, so the same relative URLs work from each, and behind any prefix.

use actix_web::http::header::{self, ContentType};
use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpResponse, ResponseError};
use askama::Template;

use crate::refusal::Refusal;

macro_rules! page {
    ($name:literal, $template:literal, $title:literal, $section:literal) => {{
        #[derive(Template)]
        #[template(path = $template)]
        struct Frame<'a> {
            page: &'a Page,
        }
        Page { name: $name, title: $title, section: $section, render: |page| Frame { page }.render() }
    }};
}

/// In the order of the navigation bar. The link that users get leads to the first.
static PAGES: [Page; 12] = [
    page!("overview", "overview.html", "Overview", "overview"),
    page!("transfers", "transfers.html", "Transfers", "transfers"),
    page!("actors", "actors.html", "Actors", "actors"),
    page!("workers", "workers.html", "Workers", "workers"),
    page!("worker", "worker.html", "Worker", "workers"),
    page!("memory", "memory.html", "Memory", "memory"),
    page!("jobs", "jobs.html", "Jobs", "jobs"),
    page!("job", "job.html", "Job", "jobs"),
    page!("task", "task.html", "Task", "jobs"),
    page!("profile", "profile.html", "Profile", "profile"),
    page!("board", "board.html", "Board", "board"),
    page!("diagnosis", "diagnosis.html", "Diagnosis", "diagnosis"),
];

struct Page {
    /// Its path, and the name of its folder of scripts.
    name: &'static str,
    title: &'static str,
    /// The page in the navigation bar that it belongs to, and whose stylesheet it uses.
    section: &'static str,
    render: fn(&Page) -> askama::Result<String>,
}

#[derive(Template)]
#[template(path = "refused.html")]
struct Refused<'a> {
    refusal: &'a Refusal,
}

pub fn routes(config: &mut ServiceConfig) {
    let home = async || HttpResponse::SeeOther().insert_header((header::LOCATION, PAGES[0].name)).finish();
    config.route("/", web::get().to(home));
    for page in &PAGES {
        let serve = move || async move {
            let html = (page.render)(page).map_err(Refusal::internal)?;
            Ok::<_, Refusal>(HttpResponse::Ok().content_type(ContentType::html()).body(html))
        };
        config.route(&format!("/{}", page.name), web::get().to(serve));
    }
}

pub fn exists(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|name| name.is_empty() || PAGES.iter().any(|page| page.name == name))
}

/// A refusal for a person to read. It stands alone, because the stylesheets need the token too.
pub fn refused(refusal: &Refusal) -> HttpResponse {
    let Ok(html) = (Refused { refusal }).render() else { return refusal.error_response() };
    HttpResponse::build(refusal.status_code())
        .content_type(ContentType::html())
        .insert_header((header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'"))
        .body(html)
}
