//! A stopped task's registers, on each architecture.

use std::io;

use linux_raw_sys::ptrace as sys;
use rtrace_ebpf::stack::Registers;

use super::task::{CallEntry, CallStop, StoppedTask, request};

/// Describes the syscall stop that a task is in.
///
/// Where `PTRACE_GET_SYSCALL_INFO` is missing, as before Linux 5.3 and under gVisor, the registers
/// are read instead. They do not tell an entry from an exit, so `is_in_call` must say whether the
/// task's previous stop was inside a syscall.
pub fn call_stop(task: StoppedTask, is_in_call: bool) -> io::Result<CallStop> {
    task.call().or_else(|_| {
        let (entry, result) = architecture::call_in_registers(task)?;
        Ok(match task.event() {
            Some(libc::PTRACE_EVENT_SECCOMP) => {
                CallStop::Filtered(entry, task.event_message().unwrap_or(0))
            }
            // SIGKILL has moved the task on to its exit stop.
            Some(libc::PTRACE_EVENT_EXIT) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            _ if is_in_call => CallStop::Exit(result),
            _ => CallStop::Entry(entry),
        })
    })
}

pub struct StackRegisters {
    pub registers: Registers,
    pub thread_pointer: u64,
    /// The register in which a runtime may keep its current task.
    pub task_register: u64,
    pub is_compat: bool,
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use std::mem::{self, offset_of};

    use libc::user_regs_struct;

    use super::*;

    /// Whether a syscall's number and arguments can still be read from the registers after it
    /// returns.
    pub const REGISTERS_KEEP_CALL: bool = true;
    /// The size of the syscall instruction.
    pub const CALL_SIZE: u64 = 2;

    const COMPAT_CODE: u64 = 0x23;
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    const INT_80: [u8; 2] = [0xcd, 0x80];

    fn read_registers(task: StoppedTask) -> io::Result<user_regs_struct> {
        // SAFETY: `user_regs_struct` has only integer fields, and `PTRACE_GETREGS` writes exactly
        // this structure, even for a 32-bit tracee.
        unsafe {
            let mut all: user_regs_struct = mem::zeroed();
            request(sys::PTRACE_GETREGS, task.0, 0, &raw mut all as usize).map(|()| all)
        }
    }

    fn write_registers(task: StoppedTask, all: &user_regs_struct) -> io::Result<()> {
        // SAFETY: `PTRACE_SETREGS` reads one `user_regs_struct`, which `all` points to.
        unsafe { request(sys::PTRACE_SETREGS, task.0, 0, &raw const *all as usize) }
    }

    fn arguments(all: &mut user_regs_struct, is_compat: bool) -> [&mut u64; 6] {
        let user_regs_struct {
            rbx,
            rcx,
            rdx,
            rsi,
            rdi,
            rbp,
            r8,
            r9,
            r10,
            ..
        } = all;
        match is_compat {
            true => [rbx, rcx, rdx, rsi, rdi, rbp],
            false => [rdi, rsi, rdx, r10, r8, r9],
        }
    }

    /// At a signal or interrupt stop, finds the syscall that the task is returning from, and its
    /// result.
    pub fn returning_call(task: StoppedTask, _: Option<&CallEntry>) -> Option<(CallEntry, i64)> {
        let mut all = read_registers(task).ok()?;
        let number = u32::try_from(all.orig_rax as i32).ok()?;
        let instruction = task.bytes(all.rip.checked_sub(CALL_SIZE)?, SYSCALL.len())?;
        let is_compat = instruction == INT_80;
        (is_compat || instruction == SYSCALL).then_some(())?;
        let width = if is_compat { u32::MAX.into() } else { u64::MAX };
        let call = CallEntry {
            number,
            args: arguments(&mut all, is_compat).map(|arg| *arg & width),
            is_compat,
            ip: all.rip,
            sp: all.rsp,
        };
        Some((call, call.result_of(all.rax as i64)))
    }

    /// At a syscall stop: the call that the registers describe, and the result's register.
    pub fn call_in_registers(task: StoppedTask) -> io::Result<(CallEntry, i64)> {
        let mut all = read_registers(task)?;
        let instruction = || task.bytes(all.rip.wrapping_sub(CALL_SIZE), INT_80.len());
        let is_compat = all.cs == COMPAT_CODE || instruction().is_some_and(|it| it == INT_80);
        let width = if is_compat { u32::MAX.into() } else { u64::MAX };
        let call = CallEntry {
            number: all.orig_rax as u32,
            args: arguments(&mut all, is_compat).map(|arg| *arg & width),
            is_compat,
            ip: all.rip,
            sp: all.rsp,
        };
        Ok((call, call.result_of(all.rax as i64)))
    }

    /// The task's registers, with the instruction pointer, stack pointer and arguments of `call`.
    fn with_call(task: StoppedTask, call: &CallEntry) -> io::Result<user_regs_struct> {
        let mut all = read_registers(task)?;
        // If a 64-bit program makes a 32-bit syscall, the upper halves of its registers must be
        // kept.
        let kept = if call.is_compat { u64::MAX << 32 } else { 0 };
        for (register, arg) in arguments(&mut all, call.is_compat)
            .into_iter()
            .zip(call.args)
        {
            *register = *register & kept | arg;
        }
        if !call.is_compat {
            all.rcx = call.ip;
        }
        (all.rip, all.rsp) = (call.ip, call.sp);
        Ok(all)
    }

    /// Makes the task execute `call` when it resumes. Use this after a syscall has returned.
    pub fn start_call(task: StoppedTask, call: &CallEntry) -> io::Result<()> {
        let mut all = with_call(task, call)?;
        (all.rip, all.rax) = (call.ip.wrapping_sub(CALL_SIZE), call.number.into());
        write_registers(task, &all)
    }

    /// Sets the registers as if `call` had just returned `result`. Use this after a syscall has
    /// returned.
    pub fn end_call(task: StoppedTask, call: &CallEntry, result: i64) -> io::Result<()> {
        let mut all = with_call(task, call)?;
        all.rax = result as u64;
        write_registers(task, &all)
    }

    /// Sets the first argument's register, at syscall entry or before the task resumes after the
    /// exit.
    pub fn set_first_argument(task: StoppedTask, is_compat: bool, value: u64) -> io::Result<()> {
        let mut all = read_registers(task)?;
        *arguments(&mut all, is_compat)[0] = value;
        write_registers(task, &all)
    }

    pub fn runs_32_bit_code(task: StoppedTask) -> bool {
        read_registers(task).is_ok_and(|all| all.cs == COMPAT_CODE)
    }

    pub fn stack_registers(task: StoppedTask) -> Option<StackRegisters> {
        let all = read_registers(task).ok()?;
        Some(StackRegisters {
            registers: Registers {
                ip: all.rip,
                sp: all.rsp,
                fp: all.rbp,
                extra: all.rbx,
            },
            thread_pointer: all.fs_base,
            task_register: all.r14,
            is_compat: all.cs == COMPAT_CODE,
        })
    }

    fn set(task: StoppedTask, offset: usize, value: i64) -> io::Result<()> {
        // SAFETY: `PTRACE_POKEUSR` takes an offset and a value, and no pointer into our memory.
        unsafe { request(sys::PTRACE_POKEUSR, task.0, offset, value as usize) }
    }

    /// At syscall entry, replaces the syscall's number. A number of -1 skips the syscall.
    pub fn replace_call(task: StoppedTask, number: i32) -> io::Result<()> {
        set(task, offset_of!(user_regs_struct, orig_rax), number.into())
    }

    pub fn set_result(task: StoppedTask, result: i64) -> io::Result<()> {
        set(task, offset_of!(user_regs_struct, rax), result)
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use zerocopy::IntoBytes;

    use super::*;

    /// Whether a syscall's number and arguments can still be read from the registers after it
    /// returns. On arm64 the result overwrites the first argument, and ptrace cannot read the
    /// kernel's saved copy.
    pub const REGISTERS_KEEP_CALL: bool = false;
    /// The size of the syscall instruction.
    pub const CALL_SIZE: u64 = 4;

    /// The index of the syscall number among the general registers. `SP` and `IP` are indexes too.
    const NUMBER: usize = 8;
    const SP: usize = 31;
    const IP: usize = 32;

    const GENERAL: usize = 1;
    const THREAD_POINTER: usize = 0x401;
    const CALL_NUMBER: usize = 0x404;

    /// Reads or writes the first `bytes.len()` bytes of a register set. Returns how many bytes were
    /// transferred.
    fn transfer(kind: u32, task: StoppedTask, set: usize, bytes: &mut [u8]) -> io::Result<usize> {
        let mut vector = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: `vector` describes `bytes`, and the kernel accesses nothing beyond its length.
        unsafe { request(kind, task.0, set, &raw mut vector as usize) }?;
        Ok(vector.iov_len)
    }

    /// Reads the general registers. Fails for a 32-bit task, whose register set is shorter.
    fn read_registers(task: StoppedTask) -> io::Result<[u64; 33]> {
        let mut all = [0_u64; 33];
        let len = transfer(sys::PTRACE_GETREGSET, task, GENERAL, all.as_mut_bytes())?;
        match len == size_of_val(&all) {
            true => Ok(all),
            false => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// At a signal or interrupt stop, finds the syscall that the task is returning from, and its
    /// result. On arm64 this can recognise only `latest`, the last syscall that the task was seen
    /// to enter.
    pub fn returning_call(
        task: StoppedTask,
        latest: Option<&CallEntry>,
    ) -> Option<(CallEntry, i64)> {
        let (call, all) = (*latest?, read_registers(task).ok()?);
        let is_same = (all[IP], all[SP], all[NUMBER] as u32) == (call.ip, call.sp, call.number)
            && all[1..6] == call.args[1..];
        is_same.then_some((call, all[0] as i64))
    }

    /// At a syscall stop: the call that the registers describe, and the result's register.
    pub fn call_in_registers(task: StoppedTask) -> io::Result<(CallEntry, i64)> {
        let mut all = [0_u64; 33];
        let len = transfer(sys::PTRACE_GETREGSET, task, GENERAL, all.as_mut_bytes())?;
        let is_compat = len != size_of_val(&all);
        // A 32-bit task's registers are half as wide, and have other roles.
        let register = |index: usize| match is_compat {
            true => all[index / 2] >> (index % 2 * 32) & u64::from(u32::MAX),
            false => all[index],
        };
        let [number, sp, ip] = if is_compat {
            [7, 13, 15]
        } else {
            [NUMBER, SP, IP]
        };
        let call = CallEntry {
            number: register(number) as u32,
            args: std::array::from_fn(register),
            is_compat,
            ip: register(ip),
            sp: register(sp),
        };
        Ok((call, call.result_of(register(0) as i64)))
    }

    fn set_call(task: StoppedTask, call: &CallEntry, first: u64, ip: u64) -> io::Result<()> {
        let mut all = read_registers(task)?;
        all[..6].copy_from_slice(&call.args);
        (all[0], all[SP], all[IP]) = (first, call.sp, ip);
        transfer(sys::PTRACE_SETREGSET, task, GENERAL, all.as_mut_bytes()).map(drop)
    }

    /// Makes the task execute `call` when it resumes. Use this after a syscall with the same number
    /// has returned.
    pub fn start_call(task: StoppedTask, call: &CallEntry) -> io::Result<()> {
        set_call(task, call, call.args[0], call.ip.wrapping_sub(CALL_SIZE))
    }

    /// Sets the registers as if `call` had just returned `result`. Use this after a syscall has
    /// returned.
    pub fn end_call(task: StoppedTask, call: &CallEntry, result: i64) -> io::Result<()> {
        set_call(task, call, result as u64, call.ip)
    }

    /// Sets the first argument's register, at syscall entry.
    pub fn set_first_argument(task: StoppedTask, _: bool, mut value: u64) -> io::Result<()> {
        transfer(sys::PTRACE_SETREGSET, task, GENERAL, value.as_mut_bytes()).map(drop)
    }

    pub fn runs_32_bit_code(task: StoppedTask) -> bool {
        read_registers(task).is_err()
    }

    /// The registers needed for unwinding. `None` for a 32-bit task, whose register set is shorter.
    pub fn stack_registers(task: StoppedTask) -> Option<StackRegisters> {
        let mut all = [0_u64; 33];
        let len = transfer(sys::PTRACE_GETREGSET, task, GENERAL, all.as_mut_bytes()).ok()?;
        let [.., task_register, fp, extra, sp, ip] = all;
        let mut thread_pointer = 0_u64;
        transfer(
            sys::PTRACE_GETREGSET,
            task,
            THREAD_POINTER,
            thread_pointer.as_mut_bytes(),
        )
        .ok()?;
        (len == size_of_val(&all)).then_some(StackRegisters {
            registers: Registers { ip, sp, fp, extra },
            thread_pointer,
            task_register,
            is_compat: false,
        })
    }

    /// At syscall entry, replaces the syscall's number. A number of -1 skips the syscall.
    pub fn replace_call(task: StoppedTask, mut number: i32) -> io::Result<()> {
        transfer(
            sys::PTRACE_SETREGSET,
            task,
            CALL_NUMBER,
            number.as_mut_bytes(),
        )
        .map(drop)
    }

    pub fn set_result(task: StoppedTask, mut result: i64) -> io::Result<()> {
        transfer(sys::PTRACE_SETREGSET, task, GENERAL, result.as_mut_bytes()).map(drop)
    }
}

pub(super) use architecture::{CALL_SIZE, runs_32_bit_code};
pub use architecture::{
    REGISTERS_KEEP_CALL, end_call, replace_call, returning_call, set_first_argument, set_result,
    stack_registers, start_call,
};
