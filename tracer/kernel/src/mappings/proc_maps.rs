//! Reads a process's current executable mappings from `/proc`, for those that rtrace did not see
//! being created.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use super::mapped::{FileIdentity, MappedCode};
use rtrace_model::{Pid, Tid};

/// The executable mappings of `pid`. `tid` can be any of its live threads; the main thread may have
/// exited.
pub fn mappings_of(pid: Pid, tid: Tid) -> Vec<MappedCode> {
    let maps = std::fs::read(format!("/proc/{pid}/task/{tid}/maps")).unwrap_or_default();
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    code_in(&maps, now)
}

pub(super) fn own_mappings() -> Vec<MappedCode> {
    code_in(&std::fs::read("/proc/self/maps").unwrap_or_default(), 0)
}

fn code_in(maps: &[u8], now: u64) -> Vec<MappedCode> {
    let lines = maps.split(|&byte| byte == b'\n');
    let all: Vec<_> = lines.filter_map(|line| parse(line, now)).collect();
    let mut code = Vec::new();
    for (index, (mapped, _)) in all.iter().enumerate().filter(|(_, it)| it.1) {
        // A different mapping in the middle of a binary means that the program moved that part of
        // its code to huge pages. Report the original file mapping first.
        if let Some([(before, _), _, (after, _)]) = all.get(index.wrapping_sub(1)..index + 2)
            && before.identity.inode != 0
            && before.identity == after.identity
            && before.identity != mapped.identity
            && (before.range.end..after.range.start) == mapped.range
        {
            code.push(MappedCode {
                range: mapped.range.clone(),
                offset: before
                    .offset
                    .wrapping_add(before.range.end - before.range.start),
                ..before.clone()
            });
        }
        code.push(mapped.clone());
    }
    code
}

/// A mapping, and whether it is executable.
fn parse(line: &[u8], now: u64) -> Option<(MappedCode, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let hex = |word| u64::from_str_radix(word, 16).ok();
    let (start, end) = word()?.split_once('-')?;
    let is_code = word()?.contains('x');
    let offset = hex(word()?)?;
    let (major, minor) = word()?.split_once(':')?;
    let inode = word()?.parse().ok()?;
    let mapped = MappedCode {
        range: hex(start)?..hex(end)?,
        offset,
        path: without_deleted(fields.next().unwrap_or_default().trim_ascii_start()),
        identity: FileIdentity {
            device: (hex(major)? << 20 | hex(minor)?) as u32,
            inode,
            ..FileIdentity::default()
        },
        existed: now,
        pinned: None,
    };
    Some((mapped, is_code))
}

/// Strips the ` (deleted)` that the kernel appends to the path of an unlinked file.
pub fn without_deleted(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into()
}
