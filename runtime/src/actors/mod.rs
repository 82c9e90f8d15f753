//! The caller's side of actors: references, and the routes that their calls take.

mod attachment;
mod call_link;
mod credit;
mod deferred;
pub mod numbering;
pub mod pending;
mod reference;
mod route;

pub(crate) use attachment::Attachment;
pub(crate) use call_link::CallLink;
pub(crate) use deferred::Line;
pub use reference::ActorRef;
pub(crate) use reference::resolve;
pub(crate) use route::Route;
