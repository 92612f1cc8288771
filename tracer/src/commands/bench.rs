//! `rtrace bench`.

use anyhow::Result;
use rtrace_ebpf::control::Config;
use zerocopy::FromZeros;

use crate::{
    cli::bench::Bench,
    kernel::{ebpf::Object, launch::Launch},
};

pub fn run(bench: Bench) -> Result<u8> {
    let command = Launch {
        argv: bench.command,
        ..Launch::default()
    }
    .hold()?;
    let mut object = Object::load(Config::new_zeroed(), &[], false)?;
    let _attached = [
        object.attach("floor_enter", "sys_enter")?,
        object.attach("floor_exit", "sys_exit")?,
    ];
    Ok(command.release()?.wait()?.code())
}
