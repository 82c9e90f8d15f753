//! Chooses the GPUs that an executor sees.
//!
//! The scheduler counts a worker's GPUs as any other resource, and the worker decides which ones a task gets. CUDA reads
//! its list of devices once, so an executor keeps the same ones for life, and is reused only by those that get them.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering};

use callsheet_protocol::messages::{Kind, RESOURCE_UNIT};

/// The resource that stands for GPUs.
pub const GPU_RESOURCE: &str = "GPU";
/// The variable that lists the GPUs which a process may use.
pub const GPU_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const WHOLE: u64 = RESOURCE_UNIT as u64;

/// In thousandths.
pub(crate) fn need_of(kind: &Kind) -> u64 {
    kind.options.resources.iter().find(|(name, _)| name == GPU_RESOURCE).map_or(0, |(_, amount)| *amount)
}

/// The devices of one executor.
#[derive(Debug, Default)]
pub(super) struct Claim {
    /// Places in the worker's list, in order.
    pub devices: Vec<usize>,
    /// How much of each it is using, in thousandths.
    share: AtomicU64,
}

impl Claim {
    pub fn on(devices: Vec<usize>) -> Self {
        Self { devices, share: AtomicU64::new(0) }
    }

    pub fn hold(&self, need: u64) {
        self.share.store(need.min(WHOLE), Ordering::Relaxed);
    }

    /// It must come before the scheduler hears that the resource is free.
    pub fn release(&self) {
        self.hold(0);
    }

    pub fn overlaps(&self, devices: &[usize]) -> bool {
        self.devices.iter().any(|device| devices.contains(device))
    }

    /// The value of [`GPU_VARIABLE`]. A worker without GPUs leaves that alone.
    pub fn visible(&self, names: &[String]) -> Option<String> {
        let own: Vec<_> = self.devices.iter().map(|&device| names[device].as_str()).collect();
        (!names.is_empty()).then(|| own.join(","))
    }
}

/// Fractions fill one device before they start on the next, which keeps whole ones free.
pub(super) fn choose<'a>(need: u64, count: usize, claims: impl Iterator<Item = &'a Claim>) -> Vec<usize> {
    if need == 0 || count == 0 {
        return Vec::new();
    }
    let mut loads = vec![0; count];
    for claim in claims {
        claim.devices.iter().for_each(|&device| loads[device] += claim.share.load(Ordering::Relaxed));
    }
    let mut devices: Vec<_> = (0..count).collect();
    devices.sort_by_key(|&device| ((loads[device] + need.min(WHOLE)).saturating_sub(WHOLE), Reverse(loads[device])));
    devices.truncate(need.div_ceil(WHOLE) as usize);
    devices.sort_unstable();
    devices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_devices_are_not_shared_and_fractions_are_packed() {
        for (need, loads, expected) in [
            (0, [0, 0, 0], &[][..]),
            (1000, [1000, 0, 0], &[1]),
            (2000, [0, 500, 0], &[0, 2]),
            (500, [0, 500, 750], &[1]),
            (600, [700, 600, 800], &[1]),
        ] {
            let claims = [0, 1, 2].map(|device| Claim::on(vec![device]));
            claims.iter().zip(loads).for_each(|(claim, load)| claim.hold(load));
            assert_eq!(choose(need, 3, claims.iter()), expected, "{need} beside {loads:?}");
        }
    }
}
