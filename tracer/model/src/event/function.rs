//! User-space events: calls of probed functions, and heap allocations.

use std::sync::Arc;

use rtrace_ebpf::{
    heap::{HeapCall, flag},
    uprobe,
};
use zerocopy::FromBytes;

use super::{Probe, ProbeField};
use crate::record::Record;

#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The function's name and arguments.
    pub call: Probe,
    pub module: Arc<str>,
    /// The return value, whose text is in `call.text`. `None` if the function is `void` or was not
    /// seen to return.
    pub result: Option<ProbeField>,
    pub ending: FunctionEnding,
    /// The trace ended while the call's thread was alive, so the call may yet return.
    pub is_detached: bool,
    /// The call's position on the thread's stack. Nested calls have lower positions.
    pub position: u64,
    pub returns_to: u64,
    /// Whether a tally also counts this call, so that a summary must not count it again.
    pub is_tallied: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum FunctionEnding {
    Returned,
    /// No return was seen, because of an exception, a `longjmp`, an exit or the end of the trace.
    #[default]
    Never,
    /// The function ended with a jump into another library or through a pointer, so its return was not seen.
    TailCall,
}

/// The allocation or freeing of a sampled heap block, or a change to the process's mappings.
#[derive(Clone, Copy, Debug)]
pub struct HeapChange {
    pub address: u64,
    /// The block's size, and the number of allocated bytes that this sample represents. `None` if
    /// the memory was released.
    pub allocated: Option<(u64, u64)>,
    pub memory: HeapMemory,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum HeapMemory {
    /// A block from the `malloc` family, or any block that is freed.
    Block,
    /// A block from one of CPython's pools.
    Pooled,
    Mapping {
        is_shared: bool,
    },
    /// This many bytes were unmapped. They may cover parts of any number of mappings, or none.
    Unmapped(u64),
}

impl HeapChange {
    /// Decodes a `HEAP` record. Also returns when a call that releases memory began, or else 0.
    pub fn of_record(record: &Record<'_>) -> Option<(u64, Self)> {
        let (body, rest) = record.split::<uprobe::HeapChange>()?;
        let has = |flag| record.header.flags & flag != 0;
        let change = Self {
            address: body.address,
            allocated: (body.weight != 0).then_some((body.size, body.weight)),
            memory: match has(flag::MAPPING) {
                true if body.weight == 0 => HeapMemory::Unmapped(body.size),
                true => HeapMemory::Mapping {
                    is_shared: has(flag::SHARED),
                },
                false if has(flag::POOLED) => HeapMemory::Pooled,
                false => HeapMemory::Block,
            },
        };
        let call = HeapCall::read_from_prefix(rest)
            .ok()
            .filter(|_| body.weight == 0);
        let entered = call.map_or(0, |(call, _)| call.entered);
        Some((entered.min(record.header.time), change))
    }
}
