//! Tests the search for the current task on arbitrary memory, such as a hostile program could forge.

use std::cell::Cell;

use proptest::{prelude::*, test_runner::RngSeed};
use rtrace_ebpf::runtimes::{
    asyncio::{AsyncioProcess, AsyncioSearch, AsyncioThread, STEP_LIMIT},
    python::PythonLayout,
    tasks::{TaskSearch, UserMemory},
};
use zerocopy::{FromZeros, IntoBytes};

use super::{super::layout::of_version, layout::current_task_layout};

/// Every address wraps into the same few words, so every list is a cycle.
struct CyclicMemory<'a>(&'a [u64], &'a Cell<u32>);

impl UserMemory for CyclicMemory<'_> {
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool {
        self.1.set(self.1.get() + 1);
        let bytes = self.0.as_bytes();
        let from = bytes.iter().cycle().skip(address as usize % bytes.len());
        let to = to.as_mut_bytes().iter_mut().take(len.into());
        to.zip(from).for_each(|(to, byte)| *to = *byte);
        true
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(300) })]

    #[test]
    fn any_memory_gives_a_bounded_search(
        minor in 9..=14_u16,
        words in prop::collection::vec(prop_oneof![4 => Just(0x68), 1 => Just(0x168), 1 => 0..400_u64, 1 => any::<u64>()], 1..50),
        current_tasks in 0..2_u64,
    ) {
        let frames = PythonLayout { minor, ..of_version(minor.min(12)).unwrap().1 };
        let (reads, layout) = (Cell::new(0), current_task_layout(&frames, 856));
        let mut at = TaskSearch::new_zeroed();
        let search = AsyncioSearch {
            memory: CyclicMemory(&words, &reads),
            process: &mut AsyncioProcess { current_tasks, layout, ..AsyncioProcess::default() },
            thread: &mut AsyncioThread::default(),
            thread_pointer: 0x68,
            at: &mut at,
        };
        prop_assert_eq!(search.run(), at.found.runtime != 0);
        prop_assert!(reads.get() <= 4 * STEP_LIMIT + 16);
    }
}
