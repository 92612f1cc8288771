//! Uprobe-multi links, which attach a program to many places in a file at once. The kernel waits
//! once when it removes a link, where it would wait for each perf event.
//!
//! aya cannot make these links, nor load a program for them. So aya-obj links the program's code a
//! second time, against the maps that aya has created.

use std::{
    collections::HashSet,
    ffi::CString,
    fs::File,
    io, mem,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    thread,
};

use anyhow::{Context, Result};
use aya::{Ebpf, maps::Map};
use aya_obj::{
    Object,
    generated::{BPF_F_SLEEPABLE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type},
};
use zerocopy::IntoBytes;

use super::program::open;
use crate::{shelter::in_sheltered_child, threads, version::LinuxVersion};
use rtrace_model::Pid;

/// aya-obj lacks this attach type.
const BPF_TRACE_UPROBE_SESSION: isize = 57;
/// Earlier kernels run a link's program for only some of the process's threads, or for other
/// processes that share its memory.
const FIRST_SOUND_RELEASE: LinuxVersion = LinuxVersion(6, 12, 0);

/// What it takes to load the object's programs for uprobe-multi links.
pub struct BatchLoader {
    object: Vec<u64>,
    maps: Vec<(String, OwnedFd)>,
}

#[derive(Clone, Copy)]
pub enum BatchKind {
    Plain = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as isize,
    /// Unless the program returns 1 at a function's entry, the kernel replaces the return address
    /// and runs the program again at the return. It also replaces it, in vain, in other processes
    /// that have the breakpoint.
    Session = BPF_TRACE_UPROBE_SESSION,
}

pub struct BatchProgram(OwnedFd, BatchKind);

/// One place of a link.
pub struct BatchPoint {
    pub offset: u64,
    /// The file offset of a USDT semaphore to increment, or 0.
    pub semaphore: u64,
    pub cookie: u64,
}

impl BatchKind {
    /// Whether sessions are safe, and cheaper than a probe on `ret`. On arm64 that needs only one
    /// trap. A session returns through a syscall, for which a seccomp filter can kill the process
    /// before Linux 6.14.
    pub fn sessions_help() -> bool {
        cfg!(target_arch = "x86_64")
            && LinuxVersion::running().is_some_and(|it| it >= LinuxVersion(6, 14, 0))
    }
}

impl BatchLoader {
    /// `object` is what aya loaded `ebpf` from. `None` on a kernel without sound links.
    pub(super) fn new(object: Vec<u64>, ebpf: &Ebpf) -> Option<Self> {
        LinuxVersion::running().filter(|it| *it >= FIRST_SOUND_RELEASE)?;
        let descriptor = |(name, map): (&str, &Map)| match map {
            Map::Array(it)
            | Map::HashMap(it)
            | Map::LruHashMap(it)
            | Map::PerCpuArray(it)
            | Map::PerCpuHashMap(it)
            | Map::RingBuf(it) => {
                Some((name.to_owned(), it.fd().as_fd().try_clone_to_owned().ok()?))
            }
            _ => None,
        };
        let maps = ebpf.maps().filter_map(descriptor).collect();
        Some(Self { object, maps })
    }

    /// Loads sleepable uprobe programs by name, verifying them in parallel.
    pub fn load(&self, wanted: &[(&str, BatchKind)]) -> Result<Vec<BatchProgram>> {
        let mut object = Object::parse(self.object.as_bytes())?;
        let features = aya::features().btf().context("no BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?.context("no BTF")?;
        let types = types.to_bytes();
        let types = open(bpf_cmd::BPF_BTF_LOAD, |attr| {
            attr.__bindgen_anon_7.btf = types.as_ptr() as u64;
            attr.__bindgen_anon_7.btf_size = types.len() as u32;
        })?;
        let code = HashSet::from_iter(object.functions.keys().map(|(section, _)| *section));
        let definitions = mem::take(&mut object.maps);
        let maps = self.maps.iter();
        let maps = maps
            .filter_map(|(name, fd)| Some((name.as_str(), fd.as_raw_fd(), definitions.get(name)?)));
        object.relocate_maps(maps, &code)?;
        let is_wanted = |name: &str| wanted.iter().any(|it| it.0 == name);
        object.programs.retain(|name, _| is_wanted(name));
        object.relocate_calls(&code)?;
        let (object, types) = (&object, &types);
        thread::scope(|scope| {
            let start = |&(name, kind)| {
                let load = move || load_linked(object, name, kind, types);
                thread::Builder::new().spawn_scoped(scope, load)
            };
            let loading = wanted.iter().map(start).collect::<io::Result<Vec<_>>>()?;
            let loaded = loading.into_iter().map(|it| it.join().ok());
            loaded.map(|it| it.context(threads::PANICKED)?).collect()
        })
    }
}

fn load_linked(
    object: &Object,
    name: &str,
    kind: BatchKind,
    types: &OwnedFd,
) -> Result<BatchProgram> {
    let program = object.programs.get(name).context("no such program")?;
    let function = &object.functions[&program.function_key()];
    let functions = function.func_info.func_info_bytes();
    let loaded = open(bpf_cmd::BPF_PROG_LOAD, |attr| {
        // SAFETY: every member of the union is plain integers.
        let load = unsafe { &mut attr.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = kind as u32;
        load.prog_flags = BPF_F_SLEEPABLE;
        load.insns = function.instructions.as_ptr() as u64;
        load.insn_cnt = function.instructions.len() as u32;
        load.license = program.license.as_ptr() as u64;
        load.prog_btf_fd = types.as_raw_fd() as u32;
        load.func_info = functions.as_ptr() as u64;
        load.func_info_cnt = function.func_info.len() as u32;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        // The last byte stays NUL.
        for (to, from) in load.prog_name[..15].iter_mut().zip(name.bytes()) {
            *to = from as _;
        }
    });
    Ok(BatchProgram(loaded?, kind))
}

impl BatchProgram {
    /// Gives the process the breakpoints whenever it maps the file, for as long as its main thread
    /// lives. The program runs for all of its threads, and for no child. At one instruction, later
    /// points run first. Dropping the link removes them all.
    pub fn link(&self, file: &File, points: &[BatchPoint], pid: Pid) -> io::Result<OwnedFd> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let column = |field: fn(&BatchPoint) -> u64| Vec::from_iter(points.iter().map(field));
        let offsets = column(|it| it.offset);
        let (semaphores, cookies) = (column(|it| it.semaphore), column(|it| it.cookie));
        let fill = |attr: &mut bpf_attr| {
            attr.link_create.__bindgen_anon_1.prog_fd = self.0.as_raw_fd() as u32;
            attr.link_create.attach_type = self.1 as u32;
            // SAFETY: every member of the union is plain integers.
            let link = unsafe { &mut attr.link_create.__bindgen_anon_3.uprobe_multi };
            link.path = path.as_ptr() as u64;
            link.offsets = offsets.as_ptr() as u64;
            link.ref_ctr_offsets = semaphores.as_ptr() as u64;
            link.cookies = cookies.as_ptr() as u64;
            link.cnt = points.len() as u32;
            // A pid of 0 would put the breakpoints in every process. No process has the other.
            link.pid = Some(pid.0).filter(|it| *it != 0).unwrap_or(i32::MAX as u32);
        };
        in_sheltered_child(|| open(bpf_cmd::BPF_LINK_CREATE, fill))
    }
}
