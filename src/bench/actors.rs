//! The cost of an actor call.

use callsheet::Result;
use callsheet::prelude::*;

use super::limits::BarePeer;
use super::{Bench, Figures, check, median_us, repeat, timed};

struct Counter(u64);

#[callsheet::actor]
impl Counter {
    fn new() -> Self {
        Self(0)
    }

    fn bump(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    fn ones(&self, count: usize) -> Vec<f64> {
        vec![1.0; count]
    }
}

/// Calls a second, one at a time or in a burst. Repeatable calls are not numbered, and their replies are not kept.
#[callsheet::task]
fn call_rate(counter: Handle<Counter>, is_numbered: bool, in_burst: bool) -> Result<f64> {
    let (count, repeatable) = (if in_burst { 30_000 } else { 2000 }, Handle::repeatable(&counter));
    let methods = if is_numbered { &*counter } else { &repeatable };
    let (seconds, _) = timed(|| match in_burst {
        true => {
            (0..count).map(|_| methods.bump()).collect::<Vec<_>>().iter().try_for_each(|call| call.wait().map(drop))
        }
        false => (0..count).try_for_each(|_| methods.bump().wait().map(drop)),
    })?;
    Ok(f64::from(count) / seconds)
}

pub fn calls(figures: &mut Figures) -> Result<()> {
    const SINGLE: u64 = 1000;
    const BURST: u64 = 3000;
    let (Bench { client, .. }, peer) = (&Bench::warm()?, BarePeer::start()?);
    let mut in_order = true;
    let [call_us, bare_us, calls_per_s] = repeat(|| {
        let counter = Counter::spawn(client)?;
        let call_us = median_us(SINGLE, |i| check(counter.bump().wait()? == i + 1, "a call"))?;
        let (seconds, mut counts) = timed(|| {
            let calls: Vec<_> = (0..BURST).map(|_| counter.bump()).collect();
            calls.iter().map(Remote::wait).collect::<Result<Vec<_>>>()
        })?;
        in_order &= counts.is_sorted();
        counts.sort_unstable();
        check(counts.into_iter().eq(SINGLE + 1..=SINGLE + BURST), "a burst of calls")?;
        Ok([call_us, peer.round_trip_us()?, BURST as f64 / seconds])
    })?;
    figures.set_against("actor_call_us", call_us, "bare_actor_round_trip_us", bare_us);
    figures.set("actor_calls_per_s", calls_per_s);
    figures.set("actor_calls_in_order", in_order);
    for (name, reference, in_burst) in [
        ("task_calls_per_s", "unnumbered_calls_per_s", false),
        ("task_burst_calls_per_s", "unnumbered_burst_calls_per_s", true),
    ] {
        let rate = |is_numbered| {
            let counter = Counter::spawn(client)?;
            client.submit(call_rate, (&counter, is_numbered, in_burst)).wait()
        };
        let [numbered, unnumbered] = repeat(|| Ok([rate(true)?, rate(false)?]))?;
        figures.set_against(name, numbered, reference, unnumbered);
    }
    Ok(())
}

pub fn replies(figures: &mut Figures) -> Result<()> {
    const LARGE: usize = 25_000_000;
    let (Bench { client, .. }, mut peer) = (&Bench::warm()?, BarePeer::start()?);
    let source = Counter::spawn(client)?;
    let fetch = |count: usize| check(source.ones(count).take()?.len() == count, "a reply");
    let [empty_us, small_us] = repeat(|| Ok([median_us(1000, |_| fetch(0))?, median_us(1000, |_| fetch(1000))?]))?;
    figures.set("actor_reply_empty_us", empty_us);
    figures.set("actor_reply_8_kb_us", small_us);
    let [large, bare] = repeat(|| Ok([8e-9 * LARGE as f64 / timed(|| fetch(LARGE))?.0, peer.gb_per_s(8 * LARGE)?]))?;
    figures.set_against("actor_reply_gb_per_s", large, "bare_reply_gb_per_s", bare);
    Ok(())
}
