//! Runs actors' `async` methods, on their own threads and with tokio's timers and sockets.

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use callsheet_protocol::{Error, Result};
use tokio::runtime::{Builder, Handle};

use crate::futures::{Blocked, block};

/// Its thread drives timers and sockets, and runs what methods spawn.
static RUNTIME: LazyLock<Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("callsheet-async".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

/// Blocks until the future is ready, or this thread's actor is killed.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let (_entered, mut future) = (RUNTIME.as_ref().map_err(Error::clone)?.enter(), pin!(future));
    block(None, None, |waker| match future.as_mut().poll(&mut Context::from_waker(waker)) {
        Poll::Ready(output) => Ok(output),
        Poll::Pending => Err(Blocked::default()),
    })
}
