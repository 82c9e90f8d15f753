//! Models of a generator's thread, and of its reader.

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{JobId, Ref, Run, TaskId};
use callsheet_protocol::messages::{Mark, Offer, Query, ToScheduler};

use crate::client::Context;
use crate::recipes::{Options, Recipe, RecipeId, Share, Value, compute};

/// A generator that waits for the answer to its latest offer.
pub struct Yielding {
    recipe: RecipeId,
    number: u64,
    pub request: u64,
    offer: Offer,
    payload: Option<Payload>,
}

pub enum Next {
    Wait,
    Store(Run, Payload),
    End(Result<()>),
}

impl Yielding {
    pub fn begin(cx: &mut Context, run: Run, recipe: RecipeId, number: u64) -> Self {
        let offer = Offer { run, mark: Mark::default(), item: None, stored_as: None };
        let mut yielding = Self { recipe, number, request: 0, offer, payload: None };
        yielding.make_next(cx);
        yielding
    }

    fn make_next(&mut self, cx: &mut Context) {
        let (Recipe { size, yields, .. }, mark) = (&cx.book.recipes[self.recipe], self.offer.mark);
        if *yields == Some(mark.count) {
            (self.offer.mark.is_end, self.offer.item) = (true, None);
        } else {
            let (number, size) = (compute(mark.count as usize, self.number), *size);
            let (product, payload) = cx.book.produce(Value { number, future: None }, size);
            // A payload here is only an index, which differs between attempts.
            self.offer.mark = mark.after(Some(&Payload::message_pack(number.to_le_bytes().to_vec()))).expect("few");
            (self.offer.item, self.payload) = (Some(product), Some(payload));
        }
        self.offer.stored_as = None;
        self.request = cx.session.ticket();
        self.ask(cx);
    }

    pub fn ask(&self, cx: &mut Context) {
        cx.send(ToScheduler::Query { request: self.request, query: Query::Yield(Box::new(self.offer.clone())) });
    }

    pub fn on_answer(&mut self, cx: &mut Context, outcome: &Result<Payload>) -> Next {
        match outcome.as_ref().map(|answer| rmp_serde::from_slice(&answer.header).expect("it is a run, or none")) {
            Err(error) => Next::End(Err(error.clone())),
            Ok(None) if self.offer.mark.is_end => Next::End(Ok(())),
            Ok(None) => {
                self.make_next(cx);
                Next::Wait
            }
            Ok(Some(name)) => {
                (self.offer.stored_as, self.request) = (Some(name), cx.session.ticket());
                self.ask(cx);
                Next::Store(name, self.payload.clone().expect("only an item is stored"))
            }
        }
    }
}

pub struct Reader {
    generator: (TaskId, RecipeId),
    asked: u32,
}

impl Reader {
    pub fn open(cx: &mut Context, job: JobId, draft: Recipe) -> Self {
        // One that waits for its reader keeps its resources.
        let options = Options { is_generator: true, needs_gpu: false, ..draft.options };
        let yields = Some(cx.net.below(8) as u32);
        let id = cx.book.add(Recipe { options, yields, fails: false, returns: None, ..draft });
        Self { generator: (cx.session.submit(cx.net, cx.book, job, id, None), id), asked: 0 }
    }

    /// The future of the next item, which may be beyond the end.
    pub fn ask(&mut self, cx: &mut Context, job: JobId) -> (TaskId, RecipeId) {
        let ((source, generator), index) = (self.generator, self.asked);
        self.asked += 1;
        let of = &cx.book.recipes[generator];
        let serial = of.serial.map(|number| if Some(index) < of.yields { compute(index as usize, number) } else { 0 });
        let options = Options { has_no_function: true, replicas: of.options.replicas, ..Options::default() };
        let share = Some(Share { source, members: vec![generator], index });
        let id = cx.book.add(Recipe { options, share, has_run: true, ..Recipe::default() });
        cx.book.recipes[id].serial = serial;
        (cx.session.submit(cx.net, cx.book, job, id, None), id)
    }

    pub fn close(self, cx: &mut Context) {
        cx.session.release(cx.net, Ref::Task(self.generator.0));
    }
}
