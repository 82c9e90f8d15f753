//! Chooses the GPUs that an executor sees.
//!
//! The scheduler counts a worker's GPUs as any other resource, and the worker decides which ones a task gets. CUDA reads
//! its list of devices once, so an executor keeps the same ones for life, and is reused only by those that get them.

use std::cmp::Reverse;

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
pub(super) struct Claim {
    /// Places in the worker's list, in order.
    pub devices: Vec<usize>,
    /// How much of each it is using, in thousandths. It must be zero before the scheduler hears that they are free.
    pub share: u64,
}

impl Claim {
    pub fn hold(&mut self, need: u64) {
        self.share = need.min(WHOLE);
    }

    pub fn overlaps(&self, devices: &[usize]) -> bool {
        self.devices.iter().any(|device| devices.contains(device))
    }
}

/// Fractions fill one device before they start on the next, which keeps whole ones free.
pub(super) fn choose<'a>(need: u64, count: usize, claims: impl Iterator<Item = &'a Claim>) -> Vec<usize> {
    if need == 0 || count == 0 {
        return Vec::new();
    }
    let mut loads = vec![0; count];
    for claim in claims {
        claim.devices.iter().for_each(|&device| loads[device] += claim.share);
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
            let claims = [0, 1, 2].map(|device| Claim { devices: vec![device], share: loads[device] });
            assert_eq!(choose(need, 3, claims.iter()), expected, "{need} beside {loads:?}");
        }
    }
}
