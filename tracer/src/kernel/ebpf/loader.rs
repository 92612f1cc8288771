//! aya's only way to make a loader parses all of the kernel's BTF, for relocations that we do not
//! use. That would be a fifth of our start and half of our memory. So the loader is made in a
//! thread that cannot open files.

use std::{io, thread};

use aya::EbpfLoader;

pub fn without_btf<'a>() -> EbpfLoader<'a> {
    let blind = || {
        // If this fails, all that is lost is time.
        _ = forbid_opening();
        EbpfLoader::new()
    };
    let made = thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, blind)
            .ok()?
            .join()
            .ok()
    });
    let mut loader = made.unwrap_or_default();
    loader.btf(None);
    loader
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
    // SAFETY: the filter and its steps outlive the call, which copies them.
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
