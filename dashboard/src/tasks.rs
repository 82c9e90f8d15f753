//! The routes that find tasks, and look into one.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Path};
use actix_web::{HttpRequest, HttpResponse};
use callsheet_protocol::Error;
use callsheet_protocol::ids::Ref;
use callsheet_protocol::views::{ActorView, Found, Inspection, Search, SearchCursor, Sort, Stage, TaskDetail};
use serde_json::json;

use crate::api::{self, Reply};
use crate::mirror::Mirror;
use crate::parameters::Parameters;
use crate::refusal::Refusal;

const LIMIT_DEFAULT: u64 = 100;
const LIMIT_MAX: u64 = 1_000;
/// How far the pages of a sorted search go.
const SORTED_MAX: u64 = 10_000;
/// Enough for a million unfinished tasks, and the log of finished ones.
const SLICES_PER_SEARCH_MAX: usize = 110;

pub async fn search(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    let mut parameters = Parameters::of(&request)?;
    let [job, name, span, text, stage, worker, sort] =
        ["job", "name", "span", "search", "state", "worker", "sort"].map(|name| parameters.text(name));
    let (stage, sort) = (stage.as_deref().map(stage_named).transpose()?, sort.as_deref().map(sort_named).transpose()?);
    let (after, skipped) = match sort {
        Some(_) => (None, parameters.number("after", 0..=SORTED_MAX)?.unwrap_or(0)),
        None => (parameters.text("after").as_deref().map(cursor).transpose()?, 0),
    };
    let limit = skipped + parameters.number("limit", 1..=LIMIT_MAX)?.unwrap_or(LIMIT_DEFAULT);
    parameters.finish()?;
    let search = Search { job: mirror.job_named(job).await?, name, span, text, stage, worker, limit, after, sort };
    if let Some(sort) = sort {
        return sorted_page(&mirror, search, sort, skipped as usize).await.map(api::json);
    }
    let question = Inspection::Tasks(Box::new(search.clone()));
    mirror.shared(&question, async || fill_page(&mirror, search).await).await.map(api::json)
}

async fn sorted_page(mirror: &Mirror, mut search: Search, sort: Sort, skipped: usize) -> Result<String, Refusal> {
    let (mut tasks, end) = (Vec::new(), search.limit as usize);
    // One more tells whether there is another page.
    search.limit += 1;
    for _ in 0..SLICES_PER_SEARCH_MAX {
        let found: Found = mirror.ask(Inspection::Tasks(Box::new(search.clone()))).await?;
        tasks.extend(found.tasks);
        sort.keep_first(&mut tasks, end + 1);
        search.after = found.next;
        if search.after.is_none() {
            break;
        }
    }
    let next = (tasks.len() > end && end as u64 <= SORTED_MAX).then(|| end.to_string());
    tasks.truncate(end);
    Ok(json!({ "tasks": tasks.get(skipped..).unwrap_or_default(), "next": next }).to_string())
}

fn sort_named(text: &str) -> Result<Sort, Refusal> {
    let (name, is_descending) = text.strip_prefix('-').map_or((text, false), |name| (name, true));
    let by = serde_json::from_value(name.into()).map_err(|error| Refusal::bad_request(format!("`sort`: {error}")))?;
    Ok(Sort { by, is_descending })
}

async fn fill_page(mirror: &Mirror, mut search: Search) -> Result<String, Refusal> {
    let mut tasks = Vec::new();
    for _ in 0..SLICES_PER_SEARCH_MAX {
        let found: Found = mirror.ask(Inspection::Tasks(Box::new(search.clone()))).await?;
        (search.after, search.limit) = (found.next, search.limit.saturating_sub(found.tasks.len() as u64));
        tasks.extend(found.tasks);
        if search.after.is_none() || search.limit == 0 {
            break;
        }
    }
    Ok(json!({ "tasks": tasks, "next": search.after.map(|next| next.to_string()) }).to_string())
}

fn stage_named(name: &str) -> Result<Stage, Refusal> {
    let unknown = || format!("`{name}` is not a state; there are: {}", Stage::ALL.map(Stage::name).join(", "));
    Stage::ALL.into_iter().find(|stage| stage.name() == name).ok_or_else(|| Refusal::bad_request(unknown()))
}

fn cursor(text: &str) -> Result<SearchCursor, Refusal> {
    text.parse().map_err(|()| Refusal::bad_request(format!("`after` must be the `next` of an answer, not `{text}`")))
}

/// The id in the path of a request that takes no parameters.
fn id<T: std::str::FromStr<Err = Error>>(request: &HttpRequest, text: &str) -> Result<T, Refusal> {
    Parameters::of(request)?.finish()?;
    text.parse().map_err(|error: Error| Refusal::bad_request(error.to_string()))
}

pub async fn detail(request: HttpRequest, task: Path<String>, mirror: Data<Mirror>) -> Reply {
    mirror.view::<TaskDetail>(Inspection::Task(id(&request, &task)?)).await.map(api::json)
}

pub async fn task_stack(request: HttpRequest, task: Path<String>, mirror: Data<Mirror>) -> Reply {
    let TaskDetail { task, has_stack, .. } = mirror.ask(Inspection::Task(id(&request, &task)?)).await?;
    let worker = task.worker.filter(|_| has_stack).ok_or_else(|| no_stack("it is not a running Python task"))?;
    stack(&mirror, &worker, Ref::Task(task.id)).await
}

pub async fn actor_stack(request: HttpRequest, actor: Path<String>, mirror: Data<Mirror>) -> Reply {
    let actor: ActorView = mirror.ask(Inspection::Actor(id(&request, &actor)?)).await?;
    let worker = actor.worker.filter(|_| actor.ended.is_none()).ok_or_else(|| no_stack("the actor is not running"))?;
    stack(&mirror, &worker, Ref::Actor(actor.id)).await
}

async fn stack(mirror: &Mirror, worker: &str, subject: Ref) -> Reply {
    let stack = mirror.stack(worker, subject).await?.map_err(no_stack)?;
    Ok(HttpResponse::Ok().json(json!({ "stack": stack })))
}

fn no_stack(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::CONFLICT, format!("there is no stack to read: {reason}"))
}
