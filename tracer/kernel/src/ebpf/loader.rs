//! The steps before aya loads the eBPF object: patching it for this kernel, and creating the
//! loader.

pub mod blanks;
mod unused;

use std::{io, thread};

use anyhow::{Context, Result};
use aya::EbpfLoader;
use rtrace_ebpf::OBJECT;
use zerocopy::IntoBytes;

/// Returns a copy of the eBPF object, patched for this kernel and these options. The copy is a
/// vector of `u64` because the ELF parser needs aligned data.
pub fn patched_object(values: &blanks::BlankValues<'_>, options: [u32; 2]) -> Result<Vec<u64>> {
    let mut words = vec![0_u64; OBJECT.len().div_ceil(8)];
    let copy = &mut words.as_mut_bytes()[..OBJECT.len()];
    copy.copy_from_slice(OBJECT);
    let fit = |elf| {
        values.fill_all(&elf, copy)?;
        unused::leave_out(&elf, copy, options)
    };
    let fitted = object::File::parse(OBJECT).ok().and_then(fit);
    fitted.context("the eBPF object is damaged")?;
    Ok(words)
}

/// Creates aya's loader without parsing the kernel's BTF.
///
/// aya's constructor always parses all of the kernel's BTF, for relocations that rtrace does not
/// use. That would take a fifth of our start-up time and half of our memory. So the constructor
/// runs on a thread that cannot open files.
pub fn without_btf<'a>() -> EbpfLoader<'a> {
    let mut loader = made_without_files();
    loader.btf(None);
    loader
}

fn made_without_files<'a>() -> EbpfLoader<'a> {
    let make = || {
        // If the filter cannot be installed, the loader is only slower to create.
        _ = forbid_opening();
        EbpfLoader::new()
    };
    let made = thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, make)
            .ok()?
            .join()
            .ok()
    });
    made.unwrap_or_default()
}

/// Makes `openat` fail for the rest of the calling thread's life.
fn forbid_opening() -> io::Result<()> {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_openat as u32),
        step(
            libc::BPF_RET,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOENT as u32,
        ),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: `filter` and the instructions that it points to outlive the call, which copies them.
    match unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER,
            &raw const filter,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Write};

    use super::*;

    /// Only the loader's `Debug` output shows this. With BTF the output runs to megabytes, so only
    /// its start is kept.
    fn has_parsed_btf(loader: &EbpfLoader<'_>) -> bool {
        let mut start = [0; 256];
        _ = write!(&mut start[..], "{loader:?}");
        String::from_utf8_lossy(&start).contains("btf: Some")
    }

    #[test]
    fn the_kernels_btf_is_not_parsed_and_other_threads_still_open_files() {
        assert!(
            has_parsed_btf(&EbpfLoader::new()),
            "aya no longer parses BTF unasked, or no longer shows it: is the filter still needed?"
        );
        assert!(!has_parsed_btf(&made_without_files()));
        File::open("/sys/kernel/btf/vmlinux").unwrap();
    }
}
