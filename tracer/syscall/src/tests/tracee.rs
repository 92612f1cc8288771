//! Runs plans as the eBPF program does, but on memory that a test provides.

use rtrace_ebpf::{
    piece::{File, Piece, Socket, file_flag, kind, phase},
    plan::{self, PlanRun, Plans, STEP_BUDGET, Tracee, register},
};
use zerocopy::{FromZeros, IntoBytes};

use crate::RawCall;
use rtrace_model::Abi;

/// Where [`FakeTracee::memory`] is mapped.
pub const BASE: u64 = 0x1_0000;

#[derive(Default)]
pub struct FakeTracee {
    pub memory: Vec<u8>,
    pub pieces: Vec<u8>,
    pub steps: u32,
    pub dropped: bool,
    /// Whether any read failed.
    pub cold: bool,
    phase: u8,
}

impl FakeTracee {
    pub fn new(memory: impl Into<Vec<u8>>) -> Self {
        Self {
            memory: memory.into(),
            ..Self::default()
        }
    }

    /// Runs the entry and exit plans of a syscall. `plans` must be for a machine that supports
    /// `abi`.
    pub fn call(
        &mut self,
        plans: &Plans,
        abi: Abi,
        number: u32,
        args: [u64; 6],
        result: i64,
    ) -> RawCall<'_> {
        let plan = plans.calls[usize::from(abi == Abi::I386)][number as usize];
        let mut run = PlanRun::new_zeroed();
        run.registers.fill(0xdead_beef);
        run.registers[..6].copy_from_slice(&args);
        run.registers[usize::from(register::SP)] = BASE;
        self.pieces.clear();
        self.steps = 0;
        for (first, phase, result) in [
            (plan.entry, phase::ENTRY, 0),
            (plan.exit, phase::EXIT, result),
        ] {
            run.registers[usize::from(register::RESULT)] = result as u64;
            run.start(first, phase);
            self.phase = phase;
            if first != 0 && run.dropped == 0 {
                self.steps += 1
                    + (1..STEP_BUDGET)
                        .take_while(|_| plan::step(&plans.steps, &mut run, self))
                        .count() as u32;
            }
        }
        (self.dropped, self.cold) = (run.dropped != 0, run.cold != 0);
        // The record keeps only as many arguments as the plan says.
        let args = std::array::from_fn(|index| {
            if index < plan.args.into() {
                args[index]
            } else {
                0
            }
        });
        RawCall {
            abi,
            number,
            args,
            result: Some(result),
            pieces: &self.pieces,
        }
    }

    fn rest(&self, address: u64) -> Option<&[u8]> {
        self.memory
            .get(usize::try_from(address.checked_sub(BASE)?).ok()?..)
    }

    pub fn send(&mut self, kind: u8, key: u64, bytes: &[u8]) {
        let piece = Piece {
            key,
            len: bytes.len() as u32,
            kind,
            phase: self.phase,
            continues: 0,
            reserved: 0,
        };
        self.pieces.extend(piece.as_bytes().iter().chain(bytes));
        self.pieces.resize(self.pieces.len().next_multiple_of(8), 0);
    }
}

impl Tracee for FakeTracee {
    fn load(&mut self, address: u64, width: u32) -> Option<u64> {
        let bytes = self.rest(address)?.get(..width as usize)?;
        Some(
            bytes
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }

    fn copy_bytes(&mut self, address: u64, len: u32, continues: bool) -> bool {
        let Some(bytes) = self
            .rest(address)
            .and_then(|rest| rest.get(..len as usize))
            .map(<[u8]>::to_vec)
        else {
            return false;
        };
        assert!(
            !continues,
            "FakeTracee cannot copy a buffer in several pieces"
        );
        self.send(kind::BYTES, address, &bytes);
        true
    }

    fn copy_string(&mut self, address: u64, limit: u32, continues: bool) -> Option<u32> {
        assert!(
            !continues,
            "FakeTracee cannot copy a string in several pieces"
        );
        let rest = self.rest(address)?;
        let len = rest
            .iter()
            .take(limit as usize)
            .position(|&byte| byte == 0)
            .unwrap_or(limit as usize);
        let string = rest.get(..len)?.to_vec();
        self.send(kind::STRING, address, &string);
        Some(len as u32)
    }

    /// Descriptor 0 is a netlink socket, and the others are open on `/dir/file`.
    fn describe(&mut self, key: u64) -> u32 {
        let fd = key as i32;
        let socket = Socket {
            family: libc::AF_NETLINK as u16,
            ..Socket::new_zeroed()
        };
        let file = File {
            flags: if fd == 0 { file_flag::SOCKET } else { 0 },
            ..File::new_zeroed()
        };
        let bytes = [
            file.as_bytes(),
            if fd == 0 {
                socket.as_bytes()
            } else {
                b"file\0dir\0"
            },
        ]
        .concat();
        self.send(kind::FILE, key, &bytes);
        bytes.len() as u32
            | if fd == 0 {
                plan::IS_SOCKET | plan::IS_NETLINK
            } else {
                0
            }
    }
}
