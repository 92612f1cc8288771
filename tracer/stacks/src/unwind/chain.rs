//! Names addresses that somebody else has unwound, as the kernel does by frame pointers.

use crate::{
    elf::rule::UnwindRule,
    intern::Interner,
    process::{
        binaries::Binaries,
        space::{AddressOwner, AddressSpace},
    },
};
use rtrace_model::{Frame, Truncation};

/// If `returns`, even the first is a return address. Says why the chain stops short, if it does.
pub fn push_chain(
    chain: &[u64],
    returns: bool,
    space: &mut AddressSpace,
    binaries: &mut Binaries,
    frames: &mut Interner,
) -> Option<Truncation> {
    for (index, &address) in chain.iter().enumerate() {
        match space.place(address, returns || index > 0, binaries) {
            AddressOwner::Read(_, site, _) => {
                let is_first = site.rule == UnwindRule::First;
                frames.push(address, site);
                if is_first && (returns || index + 1 == chain.len()) {
                    return None;
                }
            }
            AddressOwner::Missing(frame)
            | AddressOwner::CompatVdso(frame)
            | AddressOwner::Generated(frame) => {
                frames.push_frame(address, frame);
            }
            AddressOwner::Unmapped => frames.push_frame(
                address,
                Frame {
                    offset: address,
                    ..Frame::default()
                },
            ),
        }
    }
    Some(Truncation::NoUnwindInfo)
}
