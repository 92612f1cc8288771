//! Builds a seccomp filter that causes a ptrace stop at selected syscalls, and allows the rest
//! without one.

use libc::{BPF_ABS, BPF_JA, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter};
use linux_raw_sys::ptrace::__AUDIT_ARCH_64BIT;

/// The `SECCOMP_RET_DATA` of our filter, which distinguishes its stops from those of a filter that
/// the program installed.
pub const FILTER_MARK: u32 = 0x7274;

/// The offset of the syscall number in `seccomp_data`. The architecture follows it.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;

fn step(code: u32, jt: u8, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    }
}

/// Builds the filter. `stops` has one table for the native ABI and one for the 32-bit ABI, which
/// say by syscall number whether to stop. The last entry of each table applies to all higher
/// numbers.
pub fn filter_for(stops: [&[bool]; 2]) -> Vec<sock_filter> {
    let [native, compat] = stops.map(by_number);
    let choice = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, ARCHITECTURE),
        step(BPF_JMP | BPF_JSET, 1, __AUDIT_ARCH_64BIT),
        step(BPF_JMP | BPF_JA, 0, native.len() as u32),
    ];
    [&choice[..], &native, &compat].concat()
}

fn by_number(stops: &[bool]) -> Vec<sock_filter> {
    let (mut steps, mut end) = (vec![step(BPF_LD | BPF_W | BPF_ABS, 0, NUMBER)], 0);
    for run in stops.chunk_by(|a, b| a == b) {
        end += run.len();
        if end < stops.len() {
            steps.push(step(BPF_JMP | BPF_JGE, 1, end as u32));
        }
        let action = if run[0] {
            libc::SECCOMP_RET_TRACE | FILTER_MARK
        } else {
            libc::SECCOMP_RET_ALLOW
        };
        steps.push(step(BPF_RET, 0, action));
    }
    steps
}
