//! The collector for function calls, USDT probes, heap allocations and the plaintext of TLS. The
//! uprobes themselves are added and removed as the targets' processes and libraries change: see
//! [`Uprobes`](crate::ebpf::Uprobes).

use anyhow::Result;
use rtrace_ebpf::{
    control::option,
    record::{Header, call_flag},
    uprobe::{CallKey, FunctionCall, STRING_LIMIT, TEXT_LIMIT, ending},
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::tallies::Tallies;
use crate::{
    ebpf::{
        collector::{Attachment, Collector, LoadSetup, ProbeSite, SkippedRun},
        uprobes,
    },
    settings::UserProbes,
    source::Source,
};
use rtrace_kernel::{
    ebpf::{BatchKind, EbpfMap, EbpfObject},
    status,
};
use rtrace_model::{Nanos, Pid, Record, Tid, failure::Failure, push_frame};

/// The most calls in progress, and (`HELD_BLOCKS`) live allocations. Any more are counted as lost.
const OPEN_CALLS: u32 = 1 << 18;
const HELD_BLOCKS: u32 = 1 << 21;
/// The most calls of TLS libraries in progress. Each idle connection of a Go program has one.
const TLS_CALLS: u32 = 1 << 16;
/// How many births, and exits of single threads, the kernel remembers for the prober.
const NOTED_TASKS: u32 = 1 << 12;

pub struct FunctionCollector<'a> {
    pub wanted: &'a UserProbes,
    /// Syscalls are captured too, so their collector reads the map of tallies.
    pub has_calls: bool,
}

impl Collector for FunctionCollector<'_> {
    fn configure(&self, setup: &mut LoadSetup) {
        let wanted = self.wanted;
        setup.size("UPROBE_SPECS", 1 << u16::BITS);
        setup.size("LONE_EXITS", NOTED_TASKS);
        setup.size("BIRTHS", NOTED_TASKS);
        let has_functions = !wanted.functions.is_empty() || !wanted.static_probes.is_empty();
        setup.turn_on(option::FUNCTIONS, has_functions || wanted.tls.is_some());
        if wanted.tls.is_some() {
            setup.size("TLS_CALLS", TLS_CALLS);
        }
        setup.turn_on(option::HEAP, wanted.heap.is_some());
        if !wanted.functions.is_empty() {
            setup.turn_on(option::NESTING, wanted.nesting);
            setup.config.shortest = wanted.shortest.0;
            setup.size("OPEN_CALLS", OPEN_CALLS);
        }
        wanted
            .tally
            .inspect(|tally| Tallies::configure(setup, tally));
        if let Some(bytes) = wanted.heap {
            setup.config.bytes_per_sample = bytes;
            setup.size("HELD_BLOCKS", HELD_BLOCKS);
            // The return from a session is a syscall, which a trace of syscalls would show.
            let has_sessions = !self.has_calls && BatchKind::sessions_help();
            setup.turn_on(option::SESSIONS, has_sessions);
        }
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        Ok(vec![
            Attachment {
                program: uprobes::ON_HIT,
                site: ProbeSite::Uprobes,
                if_skipped: SkippedRun::Nothing,
            },
            Attachment::tracepoint("note_lone_exit", "sched_process_exit", SkippedRun::Nothing),
        ])
    }

    fn set_up(&self, object: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(OpenCalls(EbpfMap::new(
            object.take_map("OPEN_CALLS")?,
        )?))];
        if let Some(tally) = self.wanted.tally.filter(|_| !self.has_calls) {
            sources.push(Box::new(Tallies::new(object, tally.interval)?));
        }
        Ok(sources)
    }
}

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct OpenCall {
    header: Header,
    call: FunctionCall,
    text: [u8; (TEXT_LIMIT + STRING_LIMIT + 2).next_multiple_of(8) as usize],
}

/// The calls that have not returned, which are reported when the run ends.
struct OpenCalls(EbpfMap<CallKey, OpenCall>);

impl Source for OpenCalls {
    fn close(&mut self, ended: Nanos, frames: &mut Vec<u8>) -> Result<()> {
        let mut left: Vec<(CallKey, OpenCall)> = self.0.entries().collect::<Result<_>>()?;
        left.sort_by_key(|(_, it)| std::cmp::Reverse(it.call.entered));
        for (_, OpenCall { header, call, text }) in
            left.iter().filter(|(_, it)| it.call.entered <= ended.0)
        {
            let is_alive = status::is_alive(Pid(header.task.pid), Tid(header.task.tid));
            let detached = if is_alive { call_flag::DETACHED } else { 0 };
            let body = [
                call.as_bytes(),
                text.get(..call.text_len.into()).unwrap_or_default(),
            ]
            .concat();
            push_frame(
                frames,
                &Record::new(
                    Header {
                        time: ended.0,
                        flags: ending::NEVER | detached,
                        ..*header
                    },
                    &body,
                ),
            );
        }
        Ok(())
    }
}
