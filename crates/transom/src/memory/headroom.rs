//! How much more memory this process can touch before the kernel kills it.
//!
//! Shared pages past a cgroup's limit are not refused: the fault that needs them brings on the
//! OOM killer. So the limits are read first. Cached file pages count as free, as the kernel
//! reclaims them.

use std::fs;
use std::path::Path;

/// The tightest limit.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Headroom {
    pub bytes: u64,
    /// Words that name it.
    pub limit: String,
}

/// The files of one version of the memory controller.
struct Controller {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    cache: [&'static str; 2],
}

const V1: Controller = Controller {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
};
const V2: Controller = Controller {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cache: ["inactive_file", "active_file"],
};

/// The number after `key` at the start of a line.
fn field(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines
        .find_map(|mut words| words.next().filter(|&word| word == key).and(words.next()))?
        .parse()
        .ok()
}

impl Controller {
    fn headroom(&self, group: &Path) -> Option<Headroom> {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let limit: u64 = read(self.limit)?.trim().parse().ok().filter(|&limit| limit < 1 << 62)?;
        let (usage, stat): (u64, _) =
            (read(self.usage)?.trim().parse().ok()?, read("memory.stat")?);
        let cache: u64 = self.cache.iter().filter_map(|key| field(&stat, key)).sum();
        Some(Headroom {
            bytes: (limit + cache).saturating_sub(usage),
            limit: format!("the limit of {limit} bytes in {}", group.join(self.limit).display()),
        })
    }
}

/// The headroom that the `proc` and `sys` under `root` show, if they show any limit.
pub(super) fn headroom(root: &Path) -> Option<Headroom> {
    let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = field(&read("proc/meminfo"), "MemAvailable:")
        .map(|kib| Headroom { bytes: kib * 1024, limit: "the machine's free memory".into() });
    let mut limits = Vec::from_iter(machine);
    for line in read("proc/self/cgroup").lines() {
        let (controller, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => (V2, path),
            [_, names, path] if names.split(',').any(|name| name == "memory") => (V1, path),
            _ => continue,
        };
        let (mount, path) = (root.join(controller.mount), Path::new(path.trim_start_matches('/')));
        limits.extend(path.ancestors().filter_map(|group| controller.headroom(&mount.join(group))));
    }
    limits.into_iter().min_by_key(|limit| limit.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_groups_limit_counts_and_its_file_cache_is_free() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/meminfo", "MemTotal: 90 kB\nMemAvailable: 50 kB\n"),
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "10000\n"),
            ("sys/fs/cgroup/job/memory.current", "9000\n"),
            ("sys/fs/cgroup/job/memory.stat", "shmem 5\ninactive_file 200\nactive_file 30\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let Headroom { bytes, limit } = headroom(root.path()).unwrap();
        assert_eq!(bytes, 1230);
        assert!(limit.contains("10000 bytes") && limit.ends_with("job/memory.max"), "{limit}");
    }
}
