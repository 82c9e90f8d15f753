//! Sockets and the threads that serve them. Linux only: it uses epoll, eventfd and timerfd.
//!
//! Latency is mostly the waking of threads, so nothing here hands a message from one thread to another. A sender
//! writes its own frame, a blocked caller reads its own reply, and the thread that reads a request also runs it.

mod backlog;
mod link;
mod listen;
mod park;
pub mod pool;

pub use link::{Handler, Link};
pub use listen::{Endpoint, bind, limit_silence, serve};
pub use park::block_on;
