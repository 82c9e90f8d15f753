//! The caller's side of actors: handles, and the routes that their calls take.

mod attachment;
mod call_link;
mod credit;
mod durable;
mod handle;
pub mod numbering;
pub mod pending;
mod route;

pub(crate) use attachment::Attachment;
pub(crate) use call_link::CallLink;
pub use handle::{Actor, Answer, Handle, Progress, Proxy, spawn};
pub(crate) use route::Route;
