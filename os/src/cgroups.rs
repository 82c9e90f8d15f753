//! The memory limits of a process's control groups, of both versions.
//!
//! Containers have theirs at the root of the hierarchy. Slurm and systemd put theirs on some group in between.

use std::fs;
use std::path::{Path, PathBuf};

use procfs_core::process::MountInfo;
use procfs_core::{FromRead, ProcessCGroups};

/// An amount of memory, in bytes.
pub struct Memory {
    /// All of it.
    pub total: u64,
    /// What is not in use.
    pub available: u64,
}

/// Every limit on the groups of this process, and on the groups above them.
pub fn own_limits() -> Vec<Memory> {
    limits(Path::new("/proc/self"))
}

fn limits(process: &Path) -> Vec<Memory> {
    let Ok(groups) = ProcessCGroups::from_file(process.join("cgroup")) else { return Vec::new() };
    // Line by line, so that an odd mount hides no other.
    let mounts = read(&process.join("mountinfo"));
    let hierarchies = mounts.lines().filter_map(|line| own_group(&MountInfo::from_line(line).ok()?, &groups));
    let limits_within = |(mount_point, group): (PathBuf, PathBuf)| {
        group.ancestors().filter_map(|group| limit_of(&mount_point.join(group))).collect::<Vec<_>>()
    };
    hierarchies.flat_map(limits_within).collect()
}

/// For a mount of a memory hierarchy: where it is, and the process's group below that.
fn own_group(mount: &MountInfo, groups: &ProcessCGroups) -> Option<(PathBuf, PathBuf)> {
    let group = groups.0.iter().find(|group| match mount.fs_type.as_str() {
        "cgroup2" => group.controllers.is_empty(),
        "cgroup" => mount.super_options.contains_key("memory") && group.controllers.iter().any(|name| name == "memory"),
        _ => false,
    })?;
    let [root, mount_point] =
        [&mount.root, mount.mount_point.to_str()?].map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
    Some((mount_point.into(), Path::new(&group.pathname).strip_prefix(root).unwrap_or(Path::new("")).to_owned()))
}

fn limit_of(group: &Path) -> Option<Memory> {
    // Beyond `memory.high` a process is slowed to a crawl. A file without a limit says `max`.
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| read(&group.join(name)));
    let total: u64 = limits.iter().filter_map(|limit| limit.trim().parse().ok()).min()?;
    let statistics = read(&group.join("memory.stat"));
    let figures = statistics.lines().filter_map(|line| line.split_once(' '));
    let used =
        figures.filter(|(name, _)| ["anon", "total_rss"].contains(name)).find_map(|(_, bytes)| bytes.parse().ok());
    Some(Memory { total, available: total.saturating_sub(used.unwrap_or(0)) })
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_the_process_is_found() {
        let (one, two) = ("cgroup cgroup rw,memory", "cgroup2 cgroup2 rw");
        let unlimited = "9223372036854771712";
        for (case, system, root, membership, files, expected) in [
            ("a container", two, "/", "0::/", [("memory.max", "500"), ("memory.stat", "anon 100")], Some((500, 400))),
            ("Slurm", two, "/", "0::/a/b", [("a/memory.max", "500"), ("a/b/memory.max", "max")], Some((500, 500))),
            ("systemd", two, "/", "0::/a", [("a/memory.max", "500"), ("a/memory.high", "300")], Some((300, 300))),
            ("a neighbour's", two, "/", "0::/a", [("b/memory.max", "500"), ("a/memory.max", "max")], None),
            (
                "Slurm, version 1",
                one,
                "/",
                "5:cpu:/c\n4:memory:/a/b\n0::/",
                [("a/memory.limit_in_bytes", "500"), ("a/b/memory.limit_in_bytes", unlimited)],
                Some((500, 500)),
            ),
            (
                "a container, version 1",
                one,
                "/docker/a",
                "4:memory:/docker/a",
                [("memory.limit_in_bytes", "500"), ("memory.stat", "rss 1\ntotal_rss 200")],
                Some((500, 300)),
            ),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let mounts =
                format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {} rw - {system}", folder.path().display());
            for (name, text) in files.into_iter().chain([("cgroup", membership), ("mountinfo", &mounts)]) {
                let path = folder.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{text}\n")).unwrap();
            }
            let least = limits(folder.path()).into_iter().map(|limit| (limit.total, limit.available)).min();
            assert_eq!(least, expected, "{case}");
        }
    }
}
