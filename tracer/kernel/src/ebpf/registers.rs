//! Finds out whether a uprobe's program may set the registers of the thread that hit it.

use aya_obj::generated::{bpf_cmd, bpf_prog_type};

use super::program::open;
use crate::version::LinuxVersion;

/// Whether a program can carry out a probed `ret` of x86-64. Some kernels that are new enough
/// refuse all such writes, so this loads a program that makes them.
pub fn can_return() -> bool {
    // `*(u64 *)(r1 + offset) = r0`, at the offsets of `ip` and `sp`.
    let store = |offset: u64| 0x017b | offset << 16;
    let (clear_r0, exit) = (0xb7, 0x95);
    let code = [clear_r0, store(128), store(152), exit];
    let load = || {
        open(bpf_cmd::BPF_PROG_LOAD, |attr| {
            attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            attr.__bindgen_anon_3.insns = code.as_ptr() as u64;
            attr.__bindgen_anon_3.insn_cnt = code.len() as u32;
            attr.__bindgen_anon_3.license = c"GPL".as_ptr() as u64;
        })
    };
    // A kernel that allowed the writes, but still ran the instruction, would return twice. The
    // version rules out such a partial backport.
    cfg!(target_arch = "x86_64")
        && LinuxVersion::running().is_some_and(|it| it >= LinuxVersion(6, 18, 0))
        && load().is_ok()
}
