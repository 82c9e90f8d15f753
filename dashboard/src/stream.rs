//! Pushes updates as server-sent events.
//!
//! There is no queue: the next update is made when the socket has room for it. A stalled reader therefore holds one
//! update, and is told what it missed when it reads again.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use actix_web::web::{Bytes, Data};
use actix_web::{HttpRequest, HttpResponse};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::mirror::Mirror;
use crate::refusal::Refusal;
use crate::topics::Subscription;

/// As often as workers report.
const TICK: Duration = Duration::from_millis(50);
/// An update goes out even without news, so that each end finds out when the other has gone.
const SILENCE_MAX: Duration = Duration::from_secs(1);
/// Leaves connections for other requests. A page that is refused a stream polls instead.
const STREAMS_MAX: usize = crate::CONNECTIONS_MAX / 2;

static STREAMS: Semaphore = Semaphore::const_new(STREAMS_MAX);

struct Reader {
    mirror: Data<Mirror>,
    subscription: Subscription,
    is_behind: bool,
    _place: SemaphorePermit<'static>,
}

pub async fn events(request: HttpRequest, mirror: Data<Mirror>) -> Result<HttpResponse, Refusal> {
    let subscription = Subscription::of(&request, &mirror).await?;
    let full = |_| Refusal::unavailable(format!("{STREAMS_MAX} streams are open already; poll /api/v1/updates"));
    let reader = Reader { mirror, subscription, is_behind: true, _place: STREAMS.try_acquire().map_err(full)? };
    let events = futures_util::stream::unfold(reader, async |mut reader| {
        let event = reader.next_event().await.inspect_err(|error| tracing::debug!("a stream ends: {error}")).ok()?;
        Some((Ok::<_, Infallible>(event), reader))
    });
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events))
}

impl Reader {
    async fn next_event(&mut self) -> Result<Bytes, Refusal> {
        let since = Instant::now();
        loop {
            let at_once = self.is_behind;
            if !at_once {
                tokio::time::sleep(TICK).await;
            }
            let update = self.subscription.advance(&self.mirror).await?;
            self.is_behind = update.more;
            if at_once || update.has_news || since.elapsed() >= SILENCE_MAX {
                return Ok(format!("id: {}\ndata: {}\n\n", update.position, update.json).into());
            }
        }
    }
}
