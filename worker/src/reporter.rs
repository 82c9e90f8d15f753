//! The actor that does a process's periodic work: often while there is news, and rarely while there is none.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, Recipient};

use crate::node::Node;

/// Also the interval over which actor traffic is summed.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);
const QUIET_INTERVAL: Duration = Duration::from_secs(1);

/// Tells the reporter that there is news. It costs one load while the reporter already knows.
#[derive(Default)]
pub(crate) struct ReportTrigger {
    is_due: AtomicBool,
    reporter: OnceLock<Recipient<Nudge>>,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Nudge;

impl ReportTrigger {
    pub fn nudge(&self) {
        if !self.is_due.load(Ordering::SeqCst)
            && let Some(reporter) = self.reporter.get()
            && !self.is_due.swap(true, Ordering::SeqCst)
        {
            reporter.do_send(Nudge);
        }
    }
}

impl Wake for ReportTrigger {
    fn wake(self: Arc<Self>) {
        self.nudge();
    }
}

/// It is told whether this is the turn that comes every second, and says whether another should come soon.
type Turn = Box<dyn FnMut(&Node, bool) -> bool>;

pub(crate) struct Reporter {
    node: Arc<Node>,
    turn: Turn,
}

impl Reporter {
    pub fn launch(node: &Arc<Node>, turn: impl FnMut(&Node, bool) -> bool + 'static) {
        let address = Self { node: Arc::clone(node), turn: Box::new(turn) }.start();
        node.report_trigger.reporter.get_or_init(|| address.recipient());
    }

    fn take_turn(&mut self, is_regular: bool) {
        if (self.turn)(&self.node, is_regular) {
            self.node.report_trigger.nudge();
        }
    }
}

impl Actor for Reporter {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.take_turn(true);
        context.run_interval(QUIET_INTERVAL, |reporter, _| reporter.take_turn(true));
    }
}

impl Handler<Nudge> for Reporter {
    type Result = ();

    fn handle(&mut self, Nudge: Nudge, context: &mut Context<Self>) {
        self.node.transfers.begin_interval();
        context.run_later(BUSY_INTERVAL, |reporter, _| {
            reporter.node.report_trigger.is_due.store(false, Ordering::SeqCst);
            reporter.take_turn(false);
        });
    }
}
