//! The io_uring operations that are still in flight when the trace ends.

use anyhow::Result;
use rtrace_ebpf::record::{Header, Uring};
use zerocopy::{FromBytes, IntoBytes};

use crate::{
    kernel::ebpf::{EbpfMap, EbpfObject},
    model::{Nanos, Record, push_frame},
};

/// One ring holds at most half as many. An operation beyond these is counted as lost.
const IN_FLIGHT: u32 = 1 << 16;

pub fn sizes() -> [(String, u32); 2] {
    ["OPERATIONS", "MULTISHOTS"].map(|name| (name.to_owned(), IN_FLIGHT))
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Noted {
    header: Header,
    body: Uring,
}

pub struct Operations(EbpfMap<u64, Noted>);

impl Operations {
    pub fn new(object: &mut EbpfObject) -> Result<Self> {
        Ok(Self(EbpfMap::new(object.take_map("OPERATIONS")?)?))
    }

    pub fn report(&self, now: Nanos, frames: &mut Vec<u8>) -> Result<()> {
        let mut left: Vec<(u64, Noted)> = self.0.entries().collect::<Result<_>>()?;
        left.sort_by_key(|(_, noted)| noted.body.submitted);
        for (_, Noted { header, body }) in left {
            push_frame(
                frames,
                &Record::new(
                    Header {
                        time: now.0,
                        ..header
                    },
                    body.as_bytes(),
                ),
            );
        }
        Ok(())
    }
}
