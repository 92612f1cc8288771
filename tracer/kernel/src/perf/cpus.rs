//! Lists of CPUs, as sysfs writes them.

use std::fs;

use anyhow::{Context, Result};

/// The CPUs that are online. Their numbers may have gaps.
pub fn online_cpus() -> Result<Vec<u32>> {
    let from_sysfs = fs::read_to_string("/sys/devices/system/cpu/online");
    if let Some(cpus) = from_sysfs.ok().and_then(|list| parse_ranges(&list)) {
        return Ok(cpus);
    }
    let stat =
        fs::read_to_string("/proc/stat").context("cannot list the CPUs from /sys or /proc")?;
    let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    Ok(stat.lines().filter_map(number).collect())
}

/// The CPUs that are online or can be brought online.
pub fn present_cpus() -> Option<Vec<u32>> {
    parse_ranges(&fs::read_to_string("/sys/devices/system/cpu/present").ok()?)
}

/// The numbers in a list such as `0-3,8`, in the order given.
pub fn parse_ranges(list: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(u32::from));
    }
    Some(numbers)
}
