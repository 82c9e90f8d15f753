//! What this process has been given: its part of a Slurm job, and its GPUs.
//!
//! Many sites do not confine jobs with control groups, so the kernel alone would offer the whole node.

use std::str::FromStr;
use std::{env, fs};

use callsheet_protocol::messages::RESOURCE_UNIT;
use callsheet_worker::GPU_VARIABLE;

const GPUS_MAX: usize = 1024;

/// Slurm writes 0 for "all there is".
fn granted(name: &str) -> Option<u64> {
    env::var(name).ok()?.trim().parse().ok().filter(|amount| *amount > 0)
}

pub(crate) fn cores() -> Option<u64> {
    granted("SLURM_CPUS_PER_TASK").or_else(|| granted("SLURM_CPUS_ON_NODE"))
}

/// In bytes. The tasks of a job share what it has on a node by their cores.
pub(crate) fn memory() -> Option<u64> {
    let (own, on_node) = (cores().unwrap_or(1), granted("SLURM_CPUS_ON_NODE").unwrap_or(1));
    let of_node = granted("SLURM_MEM_PER_NODE").map(|all| all.saturating_mul(own) / on_node.max(own));
    let mebibytes = of_node.or_else(|| Some(granted("SLURM_MEM_PER_CPU")?.saturating_mul(own)))?;
    Some(mebibytes.saturating_mul(1 << 20))
}

/// The GPUs that this process may use, as CUDA names them.
pub(crate) fn gpus() -> Vec<String> {
    if let Ok(list) = env::var(GPU_VARIABLE) {
        // CUDA stops at the first entry that names no device, such as -1 or Slurm's NoDevFiles.
        let is_device =
            |name: &&str| name.parse::<u32>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-");
        return list.split(',').map(str::trim).take_while(is_device).take(GPUS_MAX).map(str::to_owned).collect();
    }
    // Slurm sets the variable for a job that has any.
    if env::var_os("SLURM_JOB_ID").is_some() {
        return Vec::new();
    }
    let names =
        fs::read_dir("/dev").into_iter().flatten().flatten().filter_map(|file| file.file_name().into_string().ok());
    let count =
        names.filter(|name| name.strip_prefix("nvidia").is_some_and(|rest| rest.parse::<u32>().is_ok())).count();
    (0..count).map(|index| index.to_string()).collect()
}

/// Which of several workers that were started together one is, written `INDEX/COUNT`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    index: usize,
    count: usize,
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse::<u32>().ok().zip(count.parse().ok()));
        let share = numbers.map(|(index, count)| Self { index: index as usize, count });
        share.filter(|share| share.count > 0).ok_or("expected INDEX/COUNT")
    }
}

impl Share {
    /// Its devices. If it is `declared` to have more thousandths than there are to go round, devices are used twice.
    pub fn of(self, devices: &[String], declared: Option<u64>) -> Vec<String> {
        match declared.map(|amount| (amount.div_ceil(RESOURCE_UNIT as u64) as usize).min(GPUS_MAX)) {
            _ if devices.is_empty() => Vec::new(),
            Some(each) => devices.iter().cycle().skip(self.index * each % devices.len()).take(each).cloned().collect(),
            None if self.index >= self.count => Vec::new(),
            None => devices.iter().skip(self.index).step_by(self.count).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_that_start_together_divide_the_devices() {
        let devices = ["4", "5", "6"].map(str::to_owned);
        for (share, declared, expected) in [
            ("0/1", None, "4,5,6"),
            ("0/2", None, "4,6"),
            ("1/2", None, "5"),
            ("2/2", None, ""),
            ("3/4", None, ""),
            ("1/2", Some(1000), "5"),
            ("1/2", Some(2000), "6,4"),
            ("0/1", Some(0), ""),
        ] {
            assert_eq!(share.parse::<Share>().unwrap().of(&devices, declared).join(","), expected, "{share}");
        }
    }
}
