//! The routes that programs read. `docs/api.md` is their reference.

use actix_web::http::header::{ContentDisposition, ContentType};
use actix_web::web::{self, Data, Path, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use callsheet_protocol::Error;
use callsheet_protocol::views::{
    Actors, Cancelled, Diagnosis, Errors, Inspection, JobDetail, Jobs, Memory, Profile, ProfileFilter, Progress,
    Running, WorkerDetail, Workers,
};

use crate::log::{Log, Record, Scope};
use crate::mirror::{Fresh, Mirror};
use crate::parameters::Parameters;
use crate::refusal::Refusal;
use crate::topics::Subscription;
use crate::{Report, board, metrics, stream, tasks};

const LIMIT_DEFAULT: u64 = 1_000;
const LIMIT_MAX: u64 = 10_000;

pub type Reply = Result<HttpResponse, Refusal>;

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/health", web::get().to(async || "ok\n"))
        .route("/metrics", web::get().to(metrics::serve))
        .route("/api/v1/status", web::get().to(status))
        .route("/api/v1/progress", web::get().to(progress))
        .route("/api/v1/spans", web::get().to(spans))
        .route("/api/v1/running", web::get().to(running))
        .route("/api/v1/transfers", web::get().to(transfers))
        .route("/api/v1/usage", web::get().to(usage))
        .route("/api/v1/workers", web::get().to(workers))
        // A name may hold a slash, which a proxy that strips a prefix passes on decoded.
        .route("/api/v1/workers/{name:.+}", web::get().to(worker))
        .route("/api/v1/actors", web::get().to(actors))
        .route("/api/v1/actors/{id}/stack", web::get().to(tasks::actor_stack))
        .route("/api/v1/jobs", web::get().to(jobs))
        .route("/api/v1/jobs/{job}", web::get().to(job))
        .route("/api/v1/jobs/{job}/diagnosis", web::get().to(diagnosis))
        .route("/api/v1/jobs/{job}/report", web::get().to(report))
        .route("/api/v1/jobs/{job}/cancel", web::post().to(cancel))
        .route("/api/v1/tasks", web::get().to(tasks::search))
        .route("/api/v1/tasks/{id}", web::get().to(tasks::detail))
        .route("/api/v1/tasks/{id}/stack", web::get().to(tasks::task_stack))
        .route("/api/v1/profile", web::get().to(profile))
        .route("/api/v1/memory", web::get().to(memory))
        .route("/api/v1/board", web::get().to(board::serve))
        .route("/api/v1/rounds", web::get().to(rounds))
        .route("/api/v1/errors", web::get().to(errors))
        .route("/api/v1/updates", web::get().to(updates))
        .route("/api/v1/events", web::get().to(stream::events));
}

pub fn json(body: String) -> HttpResponse {
    HttpResponse::Ok().content_type(ContentType::json()).body(body)
}

/// Takes the last of a request's parameters: those of `worker` and `job` that are among `filters`.
async fn scope(mut parameters: Parameters, filters: &[&str], mirror: &Mirror) -> Result<Scope, Refusal> {
    let [worker, job] = ["worker", "job"].map(|name| filters.contains(&name).then(|| parameters.text(name)).flatten());
    parameters.finish()?;
    Ok(Scope { worker, job: mirror.job_named(job).await? })
}

async fn page<'a, T: Record + 'a>(
    request: &HttpRequest,
    filters: &[&str],
    mirror: &Mirror,
    log: impl Future<Output = Fresh<'a, Log<T>>>,
) -> Reply {
    let mut parameters = Parameters::of(request)?;
    let cursor = parameters.number("cursor", 0..=u64::MAX)?.unwrap_or(0);
    let limit = parameters.number("limit", 1..=LIMIT_MAX)?.unwrap_or(LIMIT_DEFAULT);
    let scope = scope(parameters, filters, mirror).await?;
    let log = log.await?;
    if cursor > log.end() {
        let end = log.end();
        let reason = format!("`cursor` is {cursor}, but the log ends at {end}; after a restart, begin again from 0");
        return Err(Refusal::bad_request(reason));
    }
    Ok(json(log.read(cursor, &scope, limit).json))
}

async fn transfers(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    page(&request, &["worker"], &mirror, mirror.transfers()).await
}

async fn spans(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    page(&request, &["worker", "job"], &mirror, mirror.spans()).await
}

async fn usage(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    page(&request, &["worker"], &mirror, mirror.samples()).await
}

async fn status(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    Ok(HttpResponse::Ok().json(&*mirror.status().await?))
}

async fn progress(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let Scope { job, .. } = scope(Parameters::of(&request)?, &["job"], &mirror).await?;
    mirror.view::<Progress>(Inspection::Progress(job)).await.map(json)
}

async fn running(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let Scope { worker, job } = scope(Parameters::of(&request)?, &["worker", "job"], &mirror).await?;
    mirror.view::<Running>(Inspection::Running { worker, job }).await.map(json)
}

async fn workers(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    mirror.view::<Workers>(Inspection::Workers).await.map(json)
}

async fn worker(request: HttpRequest, name: Path<String>, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    mirror.view::<WorkerDetail>(Inspection::Worker(name.into_inner())).await.map(json)
}

async fn actors(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let Scope { job, .. } = scope(Parameters::of(&request)?, &["job"], &mirror).await?;
    mirror.view::<Actors>(Inspection::Actors(job)).await.map(json)
}

async fn jobs(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    mirror.view::<Jobs>(Inspection::Jobs).await.map(json)
}

async fn job(request: HttpRequest, job: Path<String>, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    mirror.view::<JobDetail>(Inspection::Job(job.into_inner())).await.map(json)
}

async fn diagnosis(request: HttpRequest, job: Path<String>, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    mirror.view::<Diagnosis>(Inspection::Diagnosis(mirror.job(job.into_inner()).await?)).await.map(json)
}

async fn report(request: HttpRequest, job: Path<String>, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    let page =
        web::block(move || Report::gather(mirror.client(), Some(&job))?.html()).await.map_err(Refusal::internal)??;
    let mut response = HttpResponse::Ok();
    Ok(response
        .content_type(ContentType::html())
        .insert_header(ContentDisposition::attachment("report.html"))
        .body(page))
}

async fn profile(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let mut parameters = Parameters::of(&request)?;
    let [name, span, actor] = ["name", "span", "actor"].map(|name| parameters.text(name));
    let actor =
        actor.map(|id| id.parse().map_err(|error: Error| Refusal::bad_request(error.to_string()))).transpose()?;
    let mut time = |name| parameters.number(name, 0..=u64::MAX).map(|time| time.map(|time| time as f64));
    let (start, stop) = (time("start")?, time("stop")?);
    let Scope { worker, job } = scope(parameters, &["worker", "job"], &mirror).await?;
    let filter = ProfileFilter { job, name, span, actor, workers: worker.into_iter().collect(), start, stop };
    mirror.view::<Profile>(Inspection::Profile(Box::new(filter))).await.map(json)
}

async fn memory(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let Scope { worker, .. } = scope(Parameters::of(&request)?, &["worker"], &mirror).await?;
    mirror.view::<Memory>(Inspection::Memory(worker)).await.map(json)
}

async fn cancel(request: HttpRequest, job: Path<String>, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    let job = mirror.job(job.into_inner()).await?;
    Ok(HttpResponse::Ok().json(mirror.ask::<Cancelled>(Inspection::CancelJob(job)).await?))
}

async fn errors(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let Scope { job, .. } = scope(Parameters::of(&request)?, &["job"], &mirror).await?;
    mirror.view::<Errors>(Inspection::Errors(job)).await.map(json)
}

async fn rounds(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let Scope { job, .. } = scope(Parameters::of(&request)?, &["job"], &mirror).await?;
    Ok(json(mirror.rounds(job).await?.json.to_string()))
}

async fn updates(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    Ok(json(Subscription::of(&request, &mirror).await?.advance(&mirror).await?.json))
}
