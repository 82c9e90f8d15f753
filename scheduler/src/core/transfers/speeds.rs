//! Learns how fast results travel between workers.

use std::collections::BTreeMap;

use callsheet_protocol::ids::PeerId;

/// Smaller transfers measure latency instead.
const TELLING_BYTES_MIN: u64 = 1 << 20;
/// Beyond this, the links of the oldest workers are forgotten.
const LINKS_KEPT: usize = 100_000;
/// In bytes per second, as all speeds here are.
const FIRST_GUESS: f64 = 1e9;

#[derive(Default)]
pub struct Speeds {
    overall: Option<f64>,
    /// Of each worker that has received anything: about its fastest link, which stands for those not yet used.
    fastest: BTreeMap<PeerId, f64>,
    /// By receiver and sender.
    links: BTreeMap<(PeerId, PeerId), f64>,
}

impl Speeds {
    pub fn learn(&mut self, from: PeerId, to: PeerId, bytes: u64, seconds: f64) {
        if bytes < TELLING_BYTES_MIN || seconds <= 0.0 || !seconds.is_finite() {
            return;
        }
        let speed = (bytes as f64 / seconds).clamp(1e3, 1e12);
        // Times add up, and speeds do not: one fast transfer must not hide several slow ones.
        let blend = |known: &mut f64| *known = 1.0 / (0.7 / *known + 0.3 / speed);
        blend(self.links.entry((to, from)).or_insert(speed));
        let overall = self.overall.get_or_insert(FIRST_GUESS);
        *overall = 0.8 * *overall + 0.2 * speed;
        self.fastest.entry(to).and_modify(|fastest| *fastest = speed.max(0.9 * *fastest)).or_insert(speed);
        self.fastest.entry(from).and_modify(|fastest| *fastest = speed.max(*fastest));
        if self.links.len() > LINKS_KEPT {
            self.links.pop_first();
        }
    }

    pub fn between(&self, from: PeerId, to: PeerId) -> f64 {
        let measured = self.links.get(&(to, from)).or_else(|| self.links.get(&(from, to))).copied();
        let slower_end = || [from, to].iter().filter_map(|end| self.fastest.get(end)).copied().reduce(f64::min);
        measured.or_else(slower_end).or(self.overall).unwrap_or(FIRST_GUESS)
    }

    pub fn forget(&mut self, worker: PeerId) {
        self.fastest.remove(&worker);
    }
}
