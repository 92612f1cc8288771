//! rtrace's eBPF object. `programs` has one file for each source of events.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[macro_use]
mod kernel;
mod programs;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
