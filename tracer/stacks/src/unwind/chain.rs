//! Names the addresses of a call chain that is already unwound, as by the kernel's frame pointer
//! walk.

use crate::{
    elf::rule::UnwindRule,
    intern::Interner,
    process::{
        binaries::Binaries,
        space::{AddressOwner, AddressSpace},
    },
};
use rtrace_model::{Frame, Truncation};

/// Pushes the frames of `chain`, and returns why it is truncated, if it is. `returns` says whether
/// the first address is a return address, as all the others are.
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
