//! The memory limits of a process's control groups, of both versions.
//!
//! Containers have theirs at the root of the hierarchy. Slurm and systemd put theirs on some group in between.

use std::fs;
use std::path::{Path, PathBuf};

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
    let [groups, mounts] = ["cgroup", "mountinfo"].map(|name| read(&process.join(name)));
    let hierarchies = mounts.lines().filter_map(|mount| own_group(mount, &groups));
    let limits_within = |(mount_point, group): (PathBuf, PathBuf)| {
        group.ancestors().filter_map(|group| limit_of(&mount_point.join(group))).collect::<Vec<_>>()
    };
    hierarchies.flat_map(limits_within).collect()
}

/// For a line of `mountinfo` that mounts a memory hierarchy: where, and the process's group below that.
fn own_group(mount: &str, groups: &str) -> Option<(PathBuf, PathBuf)> {
    let (place, system) = mount.split_once(" - ")?;
    let mut paths = place.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
    let (root, mount_point) = (paths.next()?, paths.next()?);
    let lists = |list: &str, controller| list.split(',').any(|listed| listed == controller);
    let controller = match system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => "",
        ["cgroup", _, options] if lists(options, "memory") => "memory",
        _ => return None,
    };
    let mut memberships = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = memberships.find(|(controllers, _)| lists(controllers, controller))?;
    Some((mount_point.into(), Path::new(group).strip_prefix(root).unwrap_or(Path::new("")).to_owned()))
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
