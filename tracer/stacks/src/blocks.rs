//! Puts together the stacks that come as blocks, of which only those that changed are sent.

use rtrace_ebpf::{
    record::Header,
    stack::{BLOCK, BLOCKS, KEPT_FOR},
};
use rustc_hash::FxHashMap;

use rtrace_model::Tid;

/// A copy is kept this long after its last use: well beyond the time that the kernel counts on it.
const IDLE: u64 = 4 * KEPT_FOR;
const SIZE: usize = BLOCK as usize;

#[derive(Default)]
pub struct StackCopies {
    threads: FxHashMap<Tid, StackCopy>,
    swept: u64,
}

#[derive(Default)]
struct StackCopy {
    /// In the order of memory, so the outermost is last.
    blocks: Vec<[u8; SIZE]>,
    /// By place from the outermost.
    has_come: Vec<bool>,
    used: u64,
}

impl StackCopies {
    /// Takes a `STACK_BLOCK` record.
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
            copy.has_come.resize(place + 1, false);
        }
        let index = copy.blocks.len() - 1 - place;
        (copy.blocks[index], copy.has_come[place], copy.used) = (block, true, header.time);
    }

    /// The outermost `count` blocks of the thread's stack, if all of them have come.
    pub fn outermost(&mut self, header: &Header, count: usize) -> Option<&[u8]> {
        let copy = self.threads.get_mut(&Tid(header.task.tid))?;
        copy.used = header.time;
        let is_whole = !copy.has_come.get(..count)?.contains(&false);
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
