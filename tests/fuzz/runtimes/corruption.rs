//! Changes what rtrace reads from another process, as a fuzzer's input says.
//!
//! This binary's `process_vm_readv` takes the place of the C library's, so the readers are fuzzed as
//! they ship. A change stays at its address for the later reads, which lets an input make a cycle.

use std::{cell::RefCell, slice};

/// The bytes of one change in an input: which read, where in it, what kind, and an operand.
const CHANGE_SIZE: usize = 13;

#[derive(Default)]
struct Corruption {
    changes: Vec<[u8; CHANGE_SIZE]>,
    /// The address and the first word of each read so far.
    reads: Vec<[u64; 2]>,
    /// The words that have been changed, by address.
    words: Vec<(u64, u64)>,
}

thread_local!(static CORRUPTION: RefCell<Corruption> = RefCell::default());

/// Runs `work` with the changes in `input`.
pub fn with(input: &[u8], work: impl FnOnce()) {
    let changes = input.as_chunks().0.to_vec();
    CORRUPTION.set(Corruption {
        changes,
        ..Corruption::default()
    });
    work();
    CORRUPTION.take();
}

impl Corruption {
    /// Changes the bytes that were read at `address`, and returns how many of them to deliver.
    fn apply(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let word_at = |at: usize| {
            let mut word = [0; 8];
            word.iter_mut()
                .zip(&bytes[at..])
                .for_each(|(to, from)| *to = *from);
            u64::from_le_bytes(word)
        };
        let (number, mut len) = (self.reads.len(), bytes.len());
        self.reads.push([address, word_at(0)]);
        for &[low, high, place_low, place_high, kind, ref operand @ ..] in &self.changes {
            if usize::from(u16::from_le_bytes([low, high])) != number {
                continue;
            }
            let at = usize::from(u16::from_le_bytes([place_low, place_high])) * 4 % bytes.len();
            let (old, operand) = (word_at(at), u64::from_le_bytes(*operand));
            let earlier = self.reads[operand as usize % self.reads.len()];
            let new = match kind % 8 {
                0 => operand,
                1 => old ^ 1 << (operand % 64),
                2 => old.wrapping_add_signed((operand as i8).into()),
                3 => old | u64::from(u32::MAX >> (operand % 2)),
                // V8 tags its pointers.
                4 => earlier[0] | old & 1,
                5 => earlier[1],
                6 => 0,
                _ => {
                    len = len.min(at);
                    continue;
                }
            };
            self.words.push((address.wrapping_add(at as u64), new));
        }
        for (start, word) in &self.words {
            for (offset, byte) in (0..).zip(word.to_le_bytes()) {
                let at = start.wrapping_add(offset).wrapping_sub(address);
                if let Some(changed) = bytes.get_mut(at as usize) {
                    *changed = byte;
                }
            }
        }
        len
    }
}

/// # Safety
///
/// As for the C library's function. rtrace passes one local and one remote buffer.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    pid: libc::pid_t,
    local: &libc::iovec,
    locals: usize,
    remote: &libc::iovec,
    remotes: usize,
    flags: usize,
) -> isize {
    let call = libc::SYS_process_vm_readv;
    // SAFETY: these are the caller's arguments.
    let len = unsafe { libc::syscall(call, pid, local, locals, remote, remotes, flags) };
    if len <= 0 || locals != 1 || remotes != 1 {
        return len as isize;
    }
    // SAFETY: the kernel has just filled this much of the caller's buffer.
    let bytes = unsafe { slice::from_raw_parts_mut(local.iov_base.cast(), len as usize) };
    CORRUPTION.with_borrow_mut(|it| it.apply(remote.iov_base as u64, bytes)) as isize
}
