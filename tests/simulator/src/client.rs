//! A model client: it takes random steps, and then reads every future that it still has.

use std::time::Duration;

use callsheet_protocol::ids::{ActorId, JobId, Ref, TaskId, actor_id};
use callsheet_protocol::messages::{Origin, Query, Spawn, ToScheduler};
use callsheet_protocol::views::Inspection;
use callsheet_protocol::{Error, ErrorKind};
use uuid::Uuid;

use crate::calls::Calls;
use crate::diaries::Diary;
use crate::groups::spawn_group;
use crate::network::{Delivery, Input, Network};
use crate::recipes::{Book, DURABILITIES, Options, PARTS, Recipe, RecipeId, Share, Value, compute};
use crate::session::{FUNCTIONS, Reading, Session, function};
use crate::streams::Reader;

const SIZES: [u64; 5] = [8, 8, 100_000, 8_000_000, 300_000_000];
const NESTING_MAX: u32 = 2;

type Future = (TaskId, RecipeId);

pub struct Client {
    job: JobId,
    steps_left: u64,
    pause_micros_max: u64,
    /// One task in this many overruns by far, so that what is lined up behind it is asked back.
    straggler_odds: u64,
    futures: Vec<Future>,
    promises: Vec<Future>,
    handles: Vec<ActorId>,
    stream: Option<Reader>,
    readings: Vec<(Future, Reading)>,
    pub calls: Calls,
}

/// What a step works with.
pub struct Context<'a> {
    pub net: &'a mut Network,
    pub book: &'a mut Book,
    pub session: &'a mut Session,
}

impl Context<'_> {
    pub fn send(&mut self, message: ToScheduler) {
        self.net.tell_scheduler(self.session.id, message);
    }

    pub fn query(&mut self, query: Query) {
        let request = self.session.ticket();
        self.send(ToScheduler::Query { request, query });
    }
}

impl Client {
    pub fn new(net: &mut Network, job: JobId) -> Self {
        let (futures, promises, handles, stream, readings, calls) = Default::default();
        let (steps_left, pause_micros_max) = (1 + net.below(50), net.pick(&[100, 10_000, 100_000]));
        let straggler_odds = net.pick(&[4, 15, 1000]);
        Self { job, steps_left, pause_micros_max, straggler_odds, futures, promises, handles, stream, readings, calls }
    }

    pub fn is_done(&self) -> bool {
        self.steps_left == 0 && self.readings.is_empty() && self.calls.are_answered()
    }

    pub fn step(&mut self, cx: &mut Context) {
        let future = (!self.futures.is_empty()).then(|| cx.net.pick(&self.futures));
        match (cx.net.below(32), future) {
            (0..4, Some(_)) => {
                for _ in 0..=cx.net.below(self.futures.len() as u64) {
                    let (task, _) = self.futures.remove(cx.net.below(self.futures.len() as u64) as usize);
                    cx.session.release(cx.net, Ref::Task(task));
                }
            }
            (4, Some((task, id))) => {
                cx.book.recipes[id].cancelled = true;
                cx.send(ToScheduler::Cancel(task, None));
            }
            (5, Some((task, id))) => {
                cx.book.recipes[id].detached = cx.book.recipes[id].scattered_by.is_none();
                cx.send(ToScheduler::Detach(task));
            }
            (6, Some((task, _))) => cx.send(ToScheduler::Pin(self.job, Ref::Task(task))),
            (7, Some((task, _))) => match cx.net.below(3) {
                0 => cx.query(Query::Inspect(Inspection::Explain(task))),
                1 => cx.query(Query::Retry(self.futures.iter().map(|(task, _)| *task).collect())),
                _ => {
                    let keeper = vec![format!("w{}", cx.net.below(3))];
                    cx.query(Query::KeepCopies(self.futures.iter().map(|(task, _)| (*task, keeper.clone())).collect()));
                }
            },
            (8 | 9, Some(future)) => self.read(cx, future),
            (10, _) => self.promise(cx),
            (11 | 12, _) => self.fulfil(cx),
            (13 | 14, _) => self.use_actors(cx),
            (15, _) => self.shuffle(cx),
            (16 | 17, _) => self.read_a_stream(cx),
            (18, _) if cx.book.has_wide_work => spawn_group(cx, self.job),
            (24.., _) => self.write_in_a_diary(cx),
            _ => (0..cx.net.pick(&[1, 1, 3, 12])).for_each(|_| self.submit(cx)),
        }
        self.steps_left -= 1;
        if self.steps_left > 0 {
            let pause = cx.net.up_to(self.pause_micros_max);
            return cx.net.after(pause, Delivery::Peer(cx.session.id, Input::Step));
        }
        if let Some(reader) = self.stream.take() {
            reader.close(cx);
        }
        (0..self.promises.len()).for_each(|_| self.fulfil(cx));
        self.futures.clone().into_iter().for_each(|future| self.read(cx, future));
    }

    pub fn advance(&mut self, cx: &mut Context) {
        self.readings.retain_mut(|((task, id), reading)| {
            cx.session.advance(cx.net, cx.book, reading).inspect(|outcome| cx.book.judge(*task, *id, outcome)).is_none()
        });
    }

    fn read(&mut self, cx: &mut Context, future: Future) {
        cx.session.claim(cx.net, Ref::Task(future.0));
        self.readings.push((future, Reading { pending: vec![future.0], sum: 0 }));
    }

    fn submit(&mut self, cx: &mut Context) {
        let id = self.invent(cx, 0);
        self.futures.push((cx.session.submit(cx.net, cx.book, self.job, id, None), id));
    }

    /// Submits tasks whose results are in parts, and for each part a task that reads it of them all.
    fn shuffle(&mut self, cx: &mut Context) {
        let submit = |cx: &mut Context, recipe| {
            let id = cx.book.add(recipe);
            (cx.session.submit(cx.net, cx.book, self.job, id, None), id)
        };
        let mut held = Vec::new();
        for _ in 0..=cx.net.below(4) {
            let recipe = Recipe { is_in_parts: true, returns: None, ..self.draft(cx, 0) };
            held.push(submit(cx, recipe));
        }
        let members: Vec<_> = held.iter().map(|(_, id)| *id).collect();
        if held.len() > 1 {
            let options = Options { has_no_function: true, ..Options::default() };
            held.push(submit(cx, Recipe { options, inputs: held.clone(), ..Recipe::default() }));
        }
        let source = held[held.len() - 1].0;
        for index in 0..PARTS {
            let recipe = Recipe { share: Some(Share { source, members: members.clone(), index }), ..self.draft(cx, 0) };
            self.futures.push(submit(cx, recipe));
        }
        held.into_iter().for_each(|(task, _)| cx.session.release(cx.net, Ref::Task(task)));
    }

    /// Asks a generator for more items, and may then drop it.
    fn read_a_stream(&mut self, cx: &mut Context) {
        let mut reader = self.stream.take().unwrap_or_else(|| {
            let draft = self.draft(cx, 0);
            Reader::open(cx, self.job, draft)
        });
        for _ in 0..=cx.net.below(6) {
            self.futures.push(reader.ask(cx, self.job));
        }
        if cx.net.chance(20) { reader.close(cx) } else { self.stream = Some(reader) }
    }

    fn invent(&self, cx: &mut Context, depth: u32) -> RecipeId {
        let recipe = self.draft(cx, depth);
        cx.book.add(recipe)
    }

    fn draft(&self, cx: &mut Context, depth: u32) -> Recipe {
        let mut recipe = Recipe { priority: cx.net.pick(&[0, 0, 0, 1, -1]), ..Recipe::default() };
        if depth == 0 && !self.futures.is_empty() {
            recipe.inputs = (0..cx.net.pick(&[0, 0, 1, 1, 2, 4])).map(|_| cx.net.pick(&self.futures)).collect();
            recipe.awaits.extend(cx.net.chance(8).then(|| cx.net.pick(&self.futures)));
            recipe.handles.extend(self.handles.last().filter(|_| cx.net.chance(30)).copied().map(Ref::Actor));
        }
        if depth < NESTING_MAX && cx.net.chance(8) {
            recipe.children = (0..=cx.net.below(3)).map(|_| self.invent(cx, depth + 1)).collect();
        }
        recipe.returns = (depth < NESTING_MAX && cx.net.chance(8)).then(|| self.invent(cx, depth + 1));
        let diaries: Vec<_> =
            cx.book.diaries.iter().filter(|(_, diary)| diary.has_started).map(|(id, _)| *id).collect();
        recipe.writes = (0..cx.net.pick(&[0, 0, 0, 1, 3])).filter_map(|_| cx.net.pick_any(&diaries)).collect();
        let net = &mut *cx.net;
        let opens_futures = recipe.inputs.iter().any(|(_, input)| cx.book.recipes[*input].returns.is_some());
        let waits = opens_futures || !recipe.awaits.is_empty() || !recipe.children.is_empty();
        recipe.options.function = net.pick(&[0, 0, 0, 1, FUNCTIONS - 1]);
        // A task that waits keeps its resources, and could keep them from the task that it waits for.
        recipe.options.needs_gpu = !waits && net.chance(6);
        recipe.options.only_on = net.chance(5).then(|| if recipe.options.needs_gpu { 0 } else { net.below(2) });
        if cx.book.has_wide_work && recipe.options.only_on.is_none() && net.chance(10) {
            recipe.options.threads = 2;
        }
        if net.chance(6) {
            (recipe.options.retries, recipe.flukes) = (2, net.below(3) as u32);
        }
        recipe.options.replicas = net.pick(&[1, 1, 1, 1, 1, 1, 2, 3]);
        recipe.fails = net.chance(1);
        recipe.size = net.pick(&SIZES[..3 + recipe.options.function as usize]);
        recipe.duration = match net.below(self.straggler_odds) {
            0 => Duration::from_millis(60) + net.up_to(300_000),
            _ => net.up_to([100, 3_000, 30_000][recipe.options.function as usize]),
        };
        recipe
    }

    fn promise(&mut self, cx: &mut Context) {
        let (size, fails) = (cx.net.pick(&SIZES), cx.net.chance(5));
        let options = Options { replicas: cx.net.pick(&[1, 2, 9]), ..Options::default() };
        let id = cx.book.add(Recipe { options, size, fails, scattered_by: Some(cx.session.id), ..Recipe::default() });
        let task = cx.session.submit(cx.net, cx.book, self.job, id, None);
        cx.session.claim(cx.net, Ref::Task(task));
        self.futures.push((task, id));
        self.promises.push((task, id));
        if cx.net.chance(60) {
            self.fulfil(cx);
        }
    }

    fn fulfil(&mut self, cx: &mut Context) {
        let Some((task, id)) = self.promises.pop() else { return };
        let Recipe { size, fails, .. } = cx.book.recipes[id];
        let (product, payload) = cx.book.produce(Value { number: compute(id, 0), future: None }, size);
        let uploads = product.inline.is_none() && !fails;
        let outcome = if fails { Err(Error::new(ErrorKind::Failed, "the call failed")) } else { Ok(product) };
        cx.send(ToScheduler::Fulfil { task, outcome });
        if uploads {
            cx.session.uploads.insert(task, payload);
        } else {
            cx.session.release(cx.net, Ref::Task(task));
        }
    }

    /// Its name keeps a diary alive until the end, when it is read.
    fn write_in_a_diary(&mut self, cx: &mut Context) {
        let is_known = |(id, diary): &(&ActorId, &Diary)| diary.has_started || self.calls.reach(**id);
        let known: Vec<_> = cx.book.diaries.iter().filter(is_known).map(|(id, _)| *id).collect();
        let actor = cx.net.pick_any(&known).filter(|_| cx.net.chance(90)).unwrap_or_else(|| {
            let durability = cx.net.pick(&[0, 1, 2, 2, 2]);
            let kind = cx.session.kind(cx.net, self.job, Options { durability, ..Options::default() });
            let actor = actor_id(Uuid::from_u64_pair(cx.session.id.0.into(), cx.session.ticket()));
            let (name, holds, origin) = (Some(actor.to_string()), Vec::new(), Origin::New(Vec::new()));
            cx.book.diaries.insert(actor, Diary::new(DURABILITIES[durability]));
            cx.session.claim_new(Ref::Actor(actor));
            cx.query(Query::Spawn(Box::new(Spawn { actor, kind, name, holds, origin })));
            actor
        });
        self.calls.write(cx, self.job, actor);
    }

    fn use_actors(&mut self, cx: &mut Context) {
        match (cx.net.below(8), self.handles.last().copied()) {
            (0, Some(actor)) => cx.send(ToScheduler::Kill(actor)),
            (1, Some(actor)) => cx.send(ToScheduler::Pin(self.job, Ref::Actor(actor))),
            (2 | 3, Some(actor)) => {
                self.handles.pop();
                cx.session.release(cx.net, Ref::Actor(actor));
            }
            (4, _) => cx.query(Query::FindActor("a0".to_owned(), function(0))),
            _ => {
                // The GPU of the first worker is left to tasks, so that they can always run.
                let needs_gpu = cx.net.chance(40);
                let options = Options { needs_gpu, only_on: needs_gpu.then_some(1), ..Options::default() };
                let kind = cx.session.kind(cx.net, self.job, options);
                let actor = actor_id(Uuid::from_u64_pair(cx.session.id.0.into(), cx.session.ticket()));
                let name = cx.net.chance(40).then(|| format!("a{}", cx.net.below(2)));
                let futures = self.futures.last().map(|(task, _)| Ref::Task(*task));
                let holds = futures.into_iter().chain(self.handles.last().copied().map(Ref::Actor)).collect();
                cx.session.claim_new(Ref::Actor(actor));
                cx.query(Query::Spawn(Box::new(Spawn { actor, kind, name, holds, origin: Origin::New(Vec::new()) })));
                self.handles.push(actor);
            }
        }
    }
}
