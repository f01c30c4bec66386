//! How much memory this process may use: the machine's, or the lowest limit of its cgroup and those above it.
//!
//! For cores, `thread::available_parallelism` already does the same with CPU quotas.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The hard limit and the throttling limit of cgroup version 2, and the limit of version 1.
const LIMIT_FILES: [&str; 3] = ["memory.max", "memory.high", "memory.limit_in_bytes"];
/// In version 1's `memory.stat`. It covers the ancestors that a container cannot see.
const INHERITED_LIMIT: &str = "hierarchical_memory_limit ";

pub(super) static MEMORY_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let groups = read("/proc/self/cgroup");
    let mounts = read("/proc/self/mountinfo");
    let folders = mounts.lines().filter_map(|mount| cgroup_folders(mount, &groups)).flatten();
    folders.flat_map(|folder| limits(&folder)).fold(physical_bytes(), u64::min)
});

#[cfg(target_os = "linux")]
fn physical_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram as u64 * u64::from(system.mem_unit)
}

/// rustix has this only for Linux.
#[cfg(not(target_os = "linux"))]
fn physical_bytes() -> u64 {
    // SAFETY: sysconf only reads a value, and takes no pointers.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.unsigned_abs() * rustix::param::page_size() as u64
}

/// A file that is missing sets no limit.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// If a line of `mountinfo` is a hierarchy that can limit memory: the folders of this process's cgroup and of
/// its ancestors. proc(5) and cgroups(7) give the formats.
fn cgroup_folders(mount: &str, groups: &str) -> Option<Vec<PathBuf>> {
    let (place, file_system) = mount.split_once(" - ")?;
    let controller = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => "",
        ["cgroup", _, options] if options.split(',').any(|option| option == "memory") => "memory",
        _ => return None,
    };
    let [_, _, _, root, mount_point, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
    })?;
    // A container may have only its own part of the hierarchy mounted.
    let below_mount = group.strip_prefix(root).unwrap_or(Path::new(""));
    Some(below_mount.ancestors().map(|group| Path::new(mount_point).join(group)).collect())
}

fn limits(folder: &Path) -> Vec<u64> {
    let own = LIMIT_FILES.map(|name| read(folder.join(name)));
    let statistics = read(folder.join("memory.stat"));
    let inherited = statistics.lines().find_map(|line| line.strip_prefix(INHERITED_LIMIT));
    own.iter().map(String::as_str).chain(inherited).filter_map(|text| text.trim().parse().ok()).collect()
}
