//! `/metrics`, in Prometheus's text format.

use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use callsheet_protocol::demand::wanted_replicas;
use callsheet_protocol::views::{
    ActorView, Actors, Inspection, Latency, MethodView, Progress, Totals, WorkerView, Workers,
};

use crate::api::Reply;
use crate::mirror::Mirror;
use crate::parameters::Parameters;

/// A metric's name, its help line, and how to read it. Names that end in `_total` are counters.
type Metric<T, V = f64> = (&'static str, &'static str, fn(&T) -> V);
type Labels = Vec<(&'static str, String)>;

const OF_WORKERS: [Metric<WorkerView>; 14] = [
    ("worker_threads", "Tasks that the worker runs at once.", |it| it.status.threads.into()),
    ("worker_running_tasks", "Tasks that are running on the worker.", |it| it.running as f64),
    ("worker_executed_tasks_total", "Runs that the worker has ended.", |it| it.status.executed as f64),
    ("worker_cpu_cores", "Cores that the worker and its executors keep busy.", |it| it.cores),
    ("worker_memory_bytes", "Resident memory of the worker and its executors.", |it| it.memory_bytes as f64),
    ("worker_memory_limit_bytes", "The worker's memory limit.", |it| it.status.memory_limit as f64),
    ("worker_stored_bytes", "Results that the worker holds.", |it| it.status.stored_bytes as f64),
    ("worker_spilled_bytes", "Those of its results that are only on disk.", |it| it.status.spilled_bytes as f64),
    ("worker_spill_written_bytes_total", "Results written to disk.", |it| it.status.spill_written_bytes as f64),
    ("worker_spill_read_bytes_total", "Results read back from disk.", |it| it.status.spill_read_bytes as f64),
    ("worker_paused", "1 while it holds tasks back for lack of memory.", |it| it.status.paused.into()),
    ("worker_received_bytes_total", "Results and calls received.", |it| it.status.incoming_bytes as f64),
    ("worker_sent_bytes_total", "Results and calls sent.", |it| it.status.outgoing_bytes as f64),
    ("worker_actors", "Actors on the worker.", |it| it.actors as f64),
];

const OF_ACTORS: [Metric<ActorView>; 6] = [
    ("actor_recoveries_total", "Deaths of its host that the actor has come back from.", |it| {
        it.recoveries.count.into()
    }),
    ("actor_calls_total", "Calls that the actor has finished.", |it| it.calls as f64),
    ("actor_errors_total", "Calls that failed.", |it| it.errors as f64),
    ("actor_queued_calls", "Calls in the actor's mailbox.", |it| it.queued.into()),
    ("actor_parked_calls", "Calls that are parked or awaiting.", |it| it.parked.into()),
    ("actor_busy_ratio", "The share of the last few seconds spent in methods.", |it| it.busy),
];

const OF_METHODS: [Metric<MethodView, Latency>; 2] = [
    ("actor_call_waiting_seconds", "Time in the mailbox or parked, since the actor started.", |it| it.waiting.clone()),
    ("actor_call_running_seconds", "Time in the method, since the actor started.", |it| it.running.clone()),
];

pub async fn serve(request: HttpRequest, mirror: Data<Mirror>) -> Reply {
    Parameters::of(&request)?.finish()?;
    let Workers { workers } = mirror.ask(Inspection::Workers).await?;
    let Actors { mut actors, .. } = mirror.ask(Inspection::Actors(None)).await?;
    actors.retain(|actor| actor.ended.is_none());
    let mut text = Exposition::default();
    text.tasks(&mirror.ask(Inspection::Totals).await?, &mirror.ask(Inspection::Progress(None)).await?);
    let status = mirror.status().await?;
    text.family("warnings", "Reasons why some work cannot go on.", [(vec![], status.warnings.len() as f64)]);
    text.family("workers", "Workers in the cluster.", [(vec![], workers.len() as f64)]);
    let wanted = [(vec![], wanted_replicas(&status) as f64)];
    text.family("wanted_workers", "Workers that the present tasks, actors and results call for.", wanted);
    for (name, help, read) in OF_WORKERS {
        text.family(name, help, workers.iter().map(|it| (vec![("worker", it.status.name.clone())], read(it))));
    }
    text.actors(&actors);
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text.0))
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn tasks(&mut self, totals: &Totals, progress: &Progress) {
        let by_state = |is_final| {
            let stages = totals.tasks.by_stage().filter(move |(stage, _)| stage.is_final() == is_final);
            stages.map(|(stage, count)| (vec![("state", stage.name().to_owned())], count as f64))
        };
        self.family("tasks", "Unfinished tasks.", by_state(false));
        self.family("tasks_finished_total", "Tasks that have ended.", by_state(true));
        let uses = [("compute", totals.compute), ("transfer", totals.transfer), ("actor_wait", totals.actor_wait)];
        let uses = uses.map(|(name, seconds)| (vec![("use", name.to_owned())], seconds));
        self.family("slot_seconds_total", "Slot time of finished runs.", uses);
        // Prometheus keeps the label `job` for itself.
        let groups = progress.groups.iter().flat_map(|group| {
            group.tasks.by_stage().map(|(stage, count)| {
                let (job, name, state) = (group.job.to_string(), group.name.to_string(), stage.name().to_owned());
                (vec![("job_id", job), ("name", name), ("state", state)], count as f64)
            })
        });
        self.family("group_tasks", "Tasks of one name in a current job.", groups);
    }

    fn actors(&mut self, actors: &[ActorView]) {
        let labels = |actor: &ActorView| {
            let name = actor.name.clone().unwrap_or_default();
            vec![("actor", actor.id.to_string()), ("class", actor.type_name.to_string()), ("name", name)]
        };
        for (name, help, read) in OF_ACTORS {
            self.family(name, help, actors.iter().map(|actor| (labels(actor), read(actor))));
        }
        for (name, help, read) in OF_METHODS {
            self.head(name, help, "summary");
            for (actor, method) in actors.iter().flat_map(|actor| actor.methods.iter().map(move |it| (actor, it))) {
                let (labels, latency) = ([labels(actor), vec![("method", method.name.clone())]].concat(), read(method));
                for (share, seconds) in [("0.5", latency.p50), ("0.9", latency.p90), ("0.99", latency.p99)] {
                    self.sample(name, &[labels.clone(), vec![("quantile", share.to_owned())]].concat(), seconds);
                }
                self.sample(&format!("{name}_sum"), &labels, latency.total);
                self.sample(&format!("{name}_count"), &labels, method.calls as f64);
            }
        }
    }

    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        self.0 += &format!("# HELP callsheet_{name} {help}\n# TYPE callsheet_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &Labels, value: f64) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let pairs: Vec<_> = labels.iter().map(|(label, text)| format!(r#"{label}="{}""#, escaped(text))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        self.0 += &format!("callsheet_{name}{labels} {value}\n");
    }
}
