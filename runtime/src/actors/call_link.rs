//! The link that carries all of this process's calls to the actors on one worker.

use std::sync::{Arc, OnceLock, Weak};

use callsheet_protocol::Result;
use callsheet_protocol::ids::{ActorId, Host};
use callsheet_protocol::messages::{FromHost, Notice, ToActor, ToHost, arguments_size};
use callsheet_protocol::transfers::Direction;
use callsheet_transport::frame::{Frame, FrameError};
use callsheet_transport::net::{Handler, Link};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Route;
use crate::session::{CallTraffic, Session};

pub(crate) struct CallLink {
    pub link: Arc<Link>,
    shared: Arc<Shared>,
}

struct Shared {
    link: OnceLock<Weak<Link>>,
    traffic: Option<Arc<CallTraffic>>,
    /// `None` once the link has ended.
    routes: Mutex<Option<FxHashMap<ActorId, Weak<Route>>>>,
}

impl CallLink {
    pub fn open(session: &Session, host: Host) -> Result<Self> {
        let traffic = session.embedding().and_then(|embedding| embedding.call_traffic(host.id));
        let shared =
            Arc::new(Shared { link: OnceLock::new(), traffic, routes: Mutex::new(Some(FxHashMap::default())) });
        let link = session.dial_unread(host, Replies(Arc::clone(&shared)))?;
        shared.link.get_or_init(|| Arc::downgrade(&link));
        link.resume();
        Ok(Self { link, shared })
    }

    pub fn is_closed(&self) -> bool {
        self.shared.routes.lock().is_none()
    }

    /// Has the route told of replies, and of the link's end. False if it has ended already.
    pub(super) fn enrol(&self, route: &Arc<Route>) -> bool {
        let Some(routes) = &mut *self.shared.routes.lock() else { return false };
        if routes.len() == routes.capacity() {
            routes.retain(|_, route| route.strong_count() > 0);
            routes.reserve(routes.len());
        }
        routes.insert(route.actor, Arc::downgrade(route));
        true
    }

    pub(super) fn send(&self, message: &ToHost) {
        self.enqueue(message);
        self.link.release();
    }

    pub(super) fn enqueue(&self, message: &ToHost) {
        if let (Some(traffic), ToHost::Actor(_, ToActor::Call(call, ..))) = (&self.shared.traffic, message) {
            traffic.count(Direction::Outgoing, arguments_size(&call.arguments));
        }
        self.link.enqueue(message);
    }
}

struct Replies(Arc<Shared>);

impl Handler for Replies {
    fn on_frame(&self, _: &Arc<Link>, frame: Frame<'_>) -> Result<(), FrameError> {
        let FromHost::Actor { actor, epoch, sequence, notice, inside } = frame.decode()? else {
            return Err(FrameError::Malformed("it answers no call".into()));
        };
        if let (Some(traffic), Notice::Reply(Ok(payload))) = (&self.0.traffic, &notice) {
            traffic.count(Direction::Incoming, payload.size());
        }
        let route = self.0.routes.lock().as_ref().and_then(|routes| routes.get(&actor)?.upgrade());
        if let Some(route) = route {
            route.on_notice(epoch, sequence, notice, &inside);
        }
        Ok(())
    }

    fn on_close(&self, _: FrameError) {
        let routes = self.0.routes.lock().take().unwrap_or_default();
        if let Some(link) = self.0.link.get().and_then(Weak::upgrade) {
            routes.values().filter_map(Weak::upgrade).for_each(|route| route.on_link_closed(&link));
        }
    }
}
