//! The state for decoding one syscall: its registers, its captured memory, and the nodes pushed so
//! far. The methods that decode a value by its type are in `walk/`.

use rtrace_ebpf::{piece::kind, plan::is_error};

use crate::{memory::Memory, phase::CallPhase, width::Width};
use rtrace_model::{Abi, Detail, Dump, Fd, Group, Name, Node, Span, Value, limits};

#[derive(Debug, Default)]
pub struct Buffers {
    pub nodes: Vec<Node>,
    pub dumps: Vec<Dump>,
}

pub struct ArgumentReader<'a> {
    pub abi: Abi,
    pub args: [u64; 6],
    pub result: Option<i64>,
    pub detail: &'a Detail,
    /// The traced kernel's major and minor version, if they are known.
    pub kernel: Option<(u32, u32)>,
    pub memory: Memory<'a>,
    /// When the memory that is being decoded was captured.
    pub phase: CallPhase,
    /// Whether the syscall's data is to be dumped, as for `-e read=` and `-e write=`.
    pub dumping: bool,
    /// The offset in the captured bytes at which the current netlink message reached an unreadable
    /// page, if it did.
    pub torn_at: Option<u32>,
    pub buffers: &'a mut Buffers,
}

impl<'a> ArgumentReader<'a> {
    #[inline]
    pub(super) fn new(
        abi: Abi,
        detail: &'a Detail,
        memory: Memory<'a>,
        buffers: &'a mut Buffers,
    ) -> Self {
        buffers.nodes.clear();
        buffers.dumps.clear();
        Self {
            abi,
            args: [0; 6],
            result: None,
            detail,
            kernel: None,
            memory,
            phase: CallPhase::Entry,
            dumping: false,
            torn_at: None,
            buffers,
        }
    }

    /// The result, if the syscall succeeded.
    pub fn success(&self) -> Option<u64> {
        self.result
            .filter(|&result| !is_error(result))
            .map(|result| result as u64)
    }

    #[inline]
    pub fn push(&mut self, name: &'static Name, value: Value) {
        self.buffers.nodes.push(Node { name, value });
    }

    /// The number of nodes pushed so far.
    pub fn mark(&self) -> usize {
        self.buffers.nodes.len()
    }

    /// Pushes a group that contains the nodes which `members` pushes.
    #[inline]
    pub fn group(&mut self, name: &'static Name, group: Group, members: impl FnOnce(&mut Self)) {
        self.push(name, Value::Open(group));
        members(self);
        self.push(&Name::NONE, Value::Close);
    }

    /// Pushes a list of `total` elements. `each` pushes one element, and is called for at most the
    /// first `available`. The list is marked as truncated if any are left out.
    pub fn list(
        &mut self,
        name: &'static Name,
        total: u64,
        available: usize,
        mut each: impl FnMut(&mut Self, usize),
    ) {
        self.group(name, Group::List, |reader| {
            let mut shown = 0;
            while shown < available && (shown as u64) < total && reader.mark() < limits::VALUES {
                each(reader, shown);
                shown += 1;
            }
            if (shown as u64) < total {
                reader.push(&Name::NONE, Value::Cut);
            }
        });
    }

    /// Pushes a set with a member for each bit that is set in `mask`, up to but excluding bit
    /// `below`.
    pub fn set(
        &mut self,
        name: &'static Name,
        mask: Span,
        below: usize,
        member: impl Fn(&Self, u32) -> Value,
    ) {
        self.group(name, Group::Set, |reader| {
            for (&byte, first) in reader
                .bytes(mask)
                .iter()
                .zip((0..).step_by(8))
                .filter(|(byte, _)| **byte != 0)
            {
                for bit in (first..first + 8)
                    .filter(|bit| byte >> (bit % 8) & 1 != 0 && (*bit as usize) < below)
                {
                    reader.push(&Name::NONE, member(reader, bit));
                }
            }
            if below != usize::MAX && below as i32 > 8 * mask.len() as i32 {
                reader.push(&Name::NONE, Value::Cut);
            }
        });
    }

    pub fn bytes(&self, span: Span) -> &'a [u8] {
        span.of(self.memory.data)
    }

    /// Reads the number at the start of `span`, or 0 if the span is too short.
    #[inline]
    pub fn number_in(&self, span: Span, width: Width) -> u64 {
        let raw = match (width.size(self.abi), self.bytes(span)) {
            (8, &[a, b, c, d, e, f, g, h, ..]) => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            (4, &[a, b, c, d, ..]) => u32::from_le_bytes([a, b, c, d]).into(),
            (2, &[a, b, ..]) => u16::from_le_bytes([a, b]).into(),
            (1, &[a, ..]) => a.into(),
            _ => 0,
        };
        width.extend(raw, self.abi)
    }

    #[inline]
    pub fn descriptor(&self, fd: i32, base: bool) -> Value {
        let described = self.detail.describes() && (fd >= 0 || base);
        let file = described.then(|| self.memory.find(kind::FILE, fd as u64, self.phase, 0));
        Value::Descriptor {
            fd: Fd(fd),
            base,
            file: file.flatten().unwrap_or_default(),
        }
    }

    pub fn up_to_nul(&self, span: Span) -> Span {
        memchr::memchr(0, self.bytes(span)).map_or(span, |end| span.take(end))
    }
}
