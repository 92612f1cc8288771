//! Describes a run that begins now: its id, host, kernel and start time.

use rustix::{
    rand::{GetRandomFlags, getrandom},
    system::uname,
};

use rtrace_kernel::{clock, ebpf::requirements};
use rtrace_model::{Abi, Nanos, Run, Sources};

/// `sampled` lists the names of the sampled events.
pub fn begin_run(sources: Sources, sampled: Vec<String>) -> Run {
    let mut id = [0; 16];
    let began = clock::now();
    let wall = Nanos(began.0.saturating_add_signed(clock::to_wall()));
    // If there is no entropy, as early in boot, the wall-clock time keeps the id unique.
    _ = getrandom(&mut id, GetRandomFlags::INSECURE);
    Run {
        id: format!("{:032x}", u128::from_ne_bytes(id) ^ u128::from(wall.0)),
        host: uname().nodename().to_string_lossy().into_owned(),
        kernel: requirements::release(),
        abi: Abi::NATIVE,
        began,
        wall,
        sampled,
        tracepoints: Vec::new(),
        sources: Some(sources),
    }
}
