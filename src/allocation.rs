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

/// This process among the tasks that one `srun` has started on this node. A batch script is not such a task.
fn task() -> Option<Share> {
    // Of `srun -n 8 --pty bash`, only the shell with the terminal stays. Later steps inherit just the variable.
    if env::var_os("SLURM_PTY_PORT").is_some() && fs::File::open("/dev/tty").is_ok() {
        return None;
    }
    let number = |name| env::var(name).ok()?.parse::<usize>().ok();
    let count = count_on(number("SLURM_NODEID")?, &env::var("SLURM_STEP_TASKS_PER_NODE").ok()?)?;
    Some(Share { index: number("SLURM_LOCALID")?, count })
}

/// Reads a list such as `2(x3),1`, in which three nodes have two and the fourth has one.
fn count_on(node: usize, list: &str) -> Option<usize> {
    let runs = list.split(',').map_while(|run| {
        let (count, nodes) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        Some(std::iter::repeat_n(count.parse().ok()?, nodes.parse().ok()?))
    });
    runs.flatten().nth(node).filter(|count| *count > 0)
}

fn tasks_on_node() -> u64 {
    task().map_or(1, |task| task.count as u64)
}

pub(crate) fn cores() -> Option<u64> {
    let equal_share = granted("SLURM_CPUS_ON_NODE").map(|all| (all / tasks_on_node()).max(1));
    [granted("SLURM_CPUS_PER_TASK"), equal_share].into_iter().flatten().min()
}

/// Its part of the bytes that the kernel allows. The tasks of a job share what it has on a node by their cores.
pub(crate) fn memory(allowed: u64) -> u64 {
    let own = cores().unwrap_or(1);
    let on_node = granted("SLURM_CPUS_ON_NODE").unwrap_or(own);
    match granted("SLURM_MEM_PER_NODE").or_else(|| Some(granted("SLURM_MEM_PER_CPU")?.saturating_mul(on_node))) {
        // With --overcommit there are more tasks than cores.
        Some(all) => (all.saturating_mul(own) / on_node.max(tasks_on_node())).saturating_mul(1 << 20),
        // An `srun` that makes its own job sets neither.
        None => u64::MAX,
    }
    .min(allowed / tasks_on_node())
}

/// The GPUs that this process may use, as CUDA names them.
fn gpus() -> Vec<String> {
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
    /// Its part of this process's GPUs, which may be empty. `None` if there is nothing to assign or to hide.
    pub fn of_gpus(self, declared: Option<u64>) -> Option<Vec<String>> {
        let devices = Some(gpus()).filter(|devices| !devices.is_empty() && declared != Some(0))?;
        // Unless Slurm has bound GPUs to tasks, each task sees all that the step has on its node.
        let bindings = ["SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"];
        let is_bound = bindings.iter().any(|name| env::var_os(name).is_some())
            || granted("SLURM_GPUS_ON_NODE").is_some_and(|all| all > devices.len() as u64);
        let Self { index, count } = task().filter(|_| !is_bound).unwrap_or(Self { index: 0, count: 1 });
        let among_all = Self {
            index: self.index.saturating_mul(count).saturating_add(index),
            count: self.count.saturating_mul(count),
        };
        Some(among_all.of(&devices, declared))
    }

    /// Its devices. If it is `declared` to have more thousandths than there are to go round, devices are used twice.
    fn of(self, devices: &[String], declared: Option<u64>) -> Vec<String> {
        match declared.map(|amount| (amount.div_ceil(RESOURCE_UNIT as u64) as usize).min(GPUS_MAX)) {
            Some(each) => devices.iter().cycle().skip(self.index % devices.len() * each).take(each).cloned().collect(),
            None if self.index >= self.count => Vec::new(),
            None => devices.iter().skip(self.index).step_by(self.count).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_finds_its_count_in_slurms_list() {
        assert_eq!([0, 2, 3, 4].map(|node| count_on(node, "2(x3),1")), [Some(2), Some(2), Some(1), None]);
        assert_eq!(["", "0", "2(x", "many"].map(|list| count_on(0, list)), [None; 4]);
    }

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
