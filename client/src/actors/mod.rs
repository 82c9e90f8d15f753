//! The caller's side of actors: handles, and the routes that their calls take.

mod call_link;
mod handle;
mod route;

pub(crate) use call_link::CallLink;
pub use handle::{Actor, Answer, Handle, Proxy, spawn};
pub(crate) use route::{Attachment, Route};
