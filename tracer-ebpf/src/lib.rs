//! The definitions that the eBPF programs share with the loader, which is rtrace's user-space side:
//! the records that the programs send, and the plans and settings that they are given.
//!
//! This crate is internal to rtrace and has no stable interface.

#![no_std]

/// Declares structures that cross the kernel boundary as plain bytes, with no padding.
macro_rules! layouts {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(
            not(target_arch = "bpf"),
            derive(
                Debug,
                zerocopy::FromBytes,
                zerocopy::IntoBytes,
                zerocopy::Immutable,
                zerocopy::KnownLayout
            )
        )]
        $item
    )*};
}

pub mod arm64_access;
pub mod blank;
pub mod control;
pub mod exit_wakeup;
pub mod heap;
pub mod offsets;
pub mod piece;
pub mod plaintext;
pub mod plan;
pub mod record;
pub mod runtimes;
pub mod uprobe;

/// The compiled programs, built by `cargo xtask ebpf`. The bytes are aligned because the ELF file
/// is parsed in place.
#[cfg(not(target_arch = "bpf"))]
pub static OBJECT: &[u8] = {
    #[repr(C, align(32))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    const ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../object/rtrace.o"));
    &ALIGNED.0
};
pub mod stack;
