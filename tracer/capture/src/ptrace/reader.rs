//! Runs capture plans against a stopped task.

use rtrace_ebpf::{
    piece::{CHUNK, Piece, foreign_owner, kind},
    plan::{self, PlanRun, STEP_BUDGET, Tracee},
};
use zerocopy::{FromBytes, IntoBytes};

use super::{descriptors, rules::Rules};
use rtrace_kernel::ptrace::StoppedTask;
use rtrace_model::{OpenFile, Pid};

/// The smallest page size. An aligned block of this size is either all readable or all unreadable.
const PAGE: usize = 4096;
/// How many pages are cached. Reads alternate between an array of pointers and their strings.
const KEPT_PAGES: usize = 4;

/// The captured pieces of one syscall. A piece that continues the previous one is appended to it,
/// since no ring buffer limits the size of a record here.
#[derive(Default)]
pub struct Pieces {
    pub bytes: Vec<u8>,
    /// The offset of the last piece in `bytes`.
    last: usize,
}

impl Pieces {
    pub fn push(&mut self, kind: u8, phase: u8, key: u64, bytes: &[u8]) {
        self.last = self.bytes.len();
        let piece = Piece {
            key,
            len: 0,
            kind,
            phase,
            continues: 0,
            reserved: 0,
        };
        self.bytes.extend_from_slice(piece.as_bytes());
        self.extend_last(bytes);
    }

    fn extend_last(&mut self, bytes: &[u8]) {
        let Ok((mut piece, _)) = Piece::read_from_prefix(&self.bytes[self.last..]) else {
            return;
        };
        self.bytes
            .truncate(self.last + size_of::<Piece>() + piece.len as usize);
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        piece.len += bytes.len() as u32;
        self.bytes[self.last..][..size_of::<Piece>()].copy_from_slice(piece.as_bytes());
    }
}

/// A tracee's memory during one stop. Each read costs a syscall, so whole pages are cached.
pub struct TaskMemory {
    task: StoppedTask,
    pages: Vec<(u64, [u8; PAGE])>,
}

impl TaskMemory {
    pub fn new(task: StoppedTask) -> Self {
        Self {
            task,
            pages: Vec::new(),
        }
    }

    /// The bytes from `address` to the end of its page.
    fn rest_of_page(&mut self, address: u64) -> Option<&[u8]> {
        let start = address & !(PAGE as u64 - 1);
        if !self.pages.iter().any(|page| page.0 == start) {
            let mut page = [0; PAGE];
            (self.task.read(start, &mut page) == PAGE).then_some(())?;
            if self.pages.len() == KEPT_PAGES {
                self.pages.remove(0);
            }
            self.pages.push((start, page));
        }
        let (_, page) = self.pages.iter().find(|page| page.0 == start)?;
        Some(&page[(address - start) as usize..])
    }

    /// Reads `len` bytes. With `is_string`, stops early at a NUL, which is not included.
    pub fn read(&mut self, address: u64, len: usize, is_string: bool) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let rest = self.rest_of_page(address.checked_add(bytes.len() as u64)?)?;
            let rest = &rest[..rest.len().min(len - bytes.len())];
            let end = is_string.then(|| memchr::memchr(0, rest)).flatten();
            bytes.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                break;
            }
        }
        Some(bytes)
    }

    pub fn path(&mut self, address: u64) -> Option<Vec<u8>> {
        self.read(address, CHUNK - 1, true)
    }
}

struct PlanReader<'a> {
    memory: TaskMemory,
    process: Pid,
    phase: u8,
    pieces: &'a mut Pieces,
}

/// Runs the plan that starts at step `first`. Step 0 means that there is no plan.
pub fn run_plan(
    rules: &Rules,
    (pid, task): (Pid, StoppedTask),
    (first, phase): (u16, u8),
    run: &mut PlanRun,
    pieces: &mut Pieces,
) {
    if first == 0 {
        return;
    }
    let mut reader = PlanReader {
        memory: TaskMemory::new(task),
        process: pid,
        phase,
        pieces,
    };
    run.start(first, phase);
    (0..STEP_BUDGET).all(|_| plan::step(&rules.plans.steps, run, &mut reader));
}

impl PlanReader<'_> {
    fn keep(&mut self, kind: u8, key: u64, bytes: &[u8], continues: bool) {
        match continues {
            true => self.pieces.extend_last(bytes),
            false => self.pieces.push(kind, self.phase, key, bytes),
        }
    }
}

impl Tracee for PlanReader<'_> {
    fn load(&mut self, address: u64, width: u32) -> Option<u64> {
        let bytes = self.memory.read(address, width as usize, false)?;
        Some(
            bytes
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }

    fn copy_bytes(&mut self, address: u64, len: u32, continues: bool) -> bool {
        let bytes = self.memory.read(address, len as usize, false);
        bytes
            .map(|bytes| self.keep(kind::BYTES, address, &bytes, continues))
            .is_some()
    }

    fn copy_string(&mut self, address: u64, limit: u32, continues: bool) -> Option<u32> {
        let mut bytes = self.memory.read(address, limit as usize, true)?;
        let len = bytes.len() as u32;
        bytes.extend((continues && len < limit).then_some(0));
        self.keep(kind::STRING, address, &bytes, continues);
        Some(len)
    }

    fn describe(&mut self, key: u64) -> u32 {
        let (caller, fd) = (self.memory.task.0, key as i32);
        let described = match foreign_owner(key) {
            None => descriptors::describe(self.process, caller, fd),
            Some(owner) => descriptors::describe_foreign(caller, owner, fd),
        };
        described.map_or(0, |bytes| {
            self.keep(kind::FILE, key, &bytes, false);
            let family = OpenFile::parse(&bytes).and_then(|file| Some(file.socket()?.0.family));
            let socket_kind = match family.map(i32::from) {
                None => 0,
                Some(libc::AF_NETLINK) => plan::IS_SOCKET | plan::IS_NETLINK,
                Some(_) => plan::IS_SOCKET,
            };
            bytes.len() as u32 | socket_kind
        })
    }
}
