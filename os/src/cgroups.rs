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

/// A group at whose limit the kernel kills this process along with the one that it has chosen (`memory.oom.group`).
pub struct SharedFate(PathBuf);

impl SharedFate {
    /// The tightest such group above this process. The kubelet makes one for each container.
    pub fn find() -> Option<Self> {
        Self::above(Path::new("/proc/self"))
    }

    fn above(process: &Path) -> Option<Self> {
        let groups = groups_of(process).into_iter().flat_map(|line| {
            line.into_iter().skip_while(|group| read(&group.join("memory.oom.group")).trim() != "1").map(Self)
        });
        groups.filter_map(|group| Some((group.memory()?.total, group))).min_by_key(|it| it.0).map(|it| it.1)
    }

    /// Its limit, and how much of that is free or could be reclaimed.
    pub fn memory(&self) -> Option<Memory> {
        let total: u64 = read(&self.0.join("memory.max")).trim().parse().ok()?;
        let used = sum_of(&self.0, &["anon", "shmem", "pagetables", "sock", "slab_unreclaimable", "kernel_stack"]);
        Some(Memory { total, available: total.saturating_sub(used) })
    }
}

/// Every limit on the groups of this process, and on the groups above them.
pub fn own_limits() -> Vec<Memory> {
    limits(Path::new("/proc/self"))
}

fn limits(process: &Path) -> Vec<Memory> {
    groups_of(process).iter().flatten().filter_map(|group| limit_of(group)).collect()
}

/// For each memory hierarchy, the folders from the process's own group upwards.
fn groups_of(process: &Path) -> Vec<Vec<PathBuf>> {
    let Ok(groups) = ProcessCGroups::from_file(process.join("cgroup")) else { return Vec::new() };
    // Line by line, so that an odd mount hides no other.
    let mounts = read(&process.join("mountinfo"));
    let hierarchies = mounts.lines().filter_map(|line| own_group(&MountInfo::from_line(line).ok()?, &groups));
    hierarchies.map(|(mount_point, own)| own.ancestors().map(|group| mount_point.join(group)).collect()).collect()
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
    Some(Memory { total, available: total.saturating_sub(sum_of(group, &["anon", "total_rss"])) })
}

fn sum_of(group: &Path, names: &[&str]) -> u64 {
    let statistics = read(&group.join("memory.stat"));
    let figures = statistics.lines().filter_map(|line| line.split_once(' '));
    figures.filter(|(name, _)| names.contains(name)).filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A folder that is both a process's in `/proc` and the mount of its hierarchy.
    fn process_in(system: &str, root: &str, membership: &str, files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let mounts =
            format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {} rw - {system}", folder.path().display());
        for (name, text) in files.iter().chain(&[("cgroup", membership), ("mountinfo", &mounts)]) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        folder
    }

    #[test]
    fn a_fate_is_shared_only_at_or_above_a_group_that_is_killed_whole() {
        for (whole, expected) in [("a/b", Some((300, 150))), ("a", Some((500, 500))), ("c", None)] {
            let flag = format!("{whole}/memory.oom.group");
            let used = ("a/b/memory.stat", "anon 100\nfile 190\nshmem 50");
            let files = [("a/memory.max", "500"), ("a/b/memory.max", "300"), used, (&flag, "1")];
            let folder = process_in("cgroup2 cgroup2 rw", "/", "0::/a/b", &files);
            let memory = SharedFate::above(folder.path()).and_then(|group| group.memory());
            assert_eq!(memory.map(|it| (it.total, it.available)), expected, "{whole}");
        }
    }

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
            let folder = process_in(system, root, membership, &files);
            let least = limits(folder.path()).into_iter().map(|limit| (limit.total, limit.available)).min();
            assert_eq!(least, expected, "{case}");
        }
    }
}
