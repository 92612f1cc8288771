//! Reassembles stacks from blocks. The eBPF program sends only the blocks that have changed.

use rtrace_ebpf::{
    record::Header,
    stack::{BLOCK, BLOCKS, KEPT_FOR},
};
use rustc_hash::FxHashMap;

use rtrace_model::Tid;

/// How long a thread's copy is kept after its last use. This is well beyond `KEPT_FOR`, the time
/// for which the eBPF program assumes that the copy exists.
const IDLE: u64 = 4 * KEPT_FOR;
const SIZE: usize = BLOCK as usize;

#[derive(Default)]
pub struct StackCopies {
    threads: FxHashMap<Tid, StackCopy>,
    swept: u64,
}

#[derive(Default)]
struct StackCopy {
    /// The stack's blocks in address order, so the outermost is last.
    blocks: Vec<[u8; SIZE]>,
    /// Whether each block has been received, indexed from the outermost.
    is_received: Vec<bool>,
    used: u64,
}

impl StackCopies {
    /// Stores the block from a `STACK_BLOCK` record in its thread's copy.
    pub fn patch(&mut self, header: &Header, body: &[u8]) {
        let (place @ ..BLOCKS, Ok(block)) = (header.code as usize, body.try_into()) else {
            return;
        };
        if header.time.saturating_sub(self.swept) > IDLE {
            self.swept = header.time;
            self.threads
                .retain(|_, copy| header.time.saturating_sub(copy.used) < IDLE);
        }
        let copy = self.threads.entry(Tid(header.task.tid)).or_default();
        if let Some(missing) = place.checked_sub(copy.blocks.len()) {
            copy.blocks
                .splice(..0, std::iter::repeat_n([0; SIZE], missing + 1));
            copy.is_received.resize(place + 1, false);
        }
        let index = copy.blocks.len() - 1 - place;
        (copy.blocks[index], copy.is_received[place], copy.used) = (block, true, header.time);
    }

    /// The outermost `count` blocks of the thread's stack, if all of them have been received.
    pub fn outermost(&mut self, header: &Header, count: usize) -> Option<&[u8]> {
        let copy = self.threads.get_mut(&Tid(header.task.tid))?;
        copy.used = header.time;
        let is_whole = !copy.is_received.get(..count)?.contains(&false);
        is_whole.then(|| copy.blocks[copy.blocks.len() - count..].as_flattened())
    }

    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_stack_is_its_latest_blocks_and_nothing_if_one_never_came() {
        let header = |code| Header {
            code,
            ..Header::new_zeroed()
        };
        let mut copies = StackCopies::default();
        for (place, byte) in [(1, 1), (0, 2), (3, 3), (1, 4)] {
            copies.patch(&header(place), &[byte; SIZE]);
        }
        assert_eq!(
            copies.outermost(&header(0), 2),
            Some([[4; SIZE], [2; SIZE]].as_flattened())
        );
        assert_eq!(copies.outermost(&header(0), 4), None);
        assert_eq!(copies.outermost(&header(0), 5), None);
    }
}
