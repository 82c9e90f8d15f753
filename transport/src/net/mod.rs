//! Sockets and the threads that serve them.
//!
//! Latency is mostly the waking of threads, so nothing here hands a message from one thread to another. A sender
//! writes its own frame, a blocked caller reads its own reply, and the thread that reads a request also runs it.

mod backlog;
mod link;
mod listen;
mod park;
pub mod pool;

pub use callsheet_os::socket::limit_silence;
pub use link::{Handler, Link};
pub use listen::{bind, bind_endpoint, serve};
pub use park::block_on;
