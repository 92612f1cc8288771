//! A stopped task's registers, on each architecture.

use std::io;

use linux_raw_sys::ptrace as sys;
use rtrace_ebpf::stack::Registers;

use super::requests::{CallEntry, StoppedTask, request};

/// `-ERESTARTNOHAND`: the call is started again, or fails with `EINTR` if a handler runs.
pub const RESTART_UNLESS_HANDLED: i64 = -514;

pub struct StackRegisters {
    pub registers: Registers,
    pub thread_pointer: u64,
    pub is_compat: bool,
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use std::mem::{self, offset_of};

    use libc::user_regs_struct;

    use super::*;

    const COMPAT_CODE: u64 = 0x23;

    fn all_of(task: StoppedTask) -> io::Result<user_regs_struct> {
        // SAFETY: the structure is plain integers, and is what the request writes for a 32-bit task too.
        unsafe {
            let mut all: user_regs_struct = mem::zeroed();
            request(sys::PTRACE_GETREGS, task.0, 0, &raw mut all as usize).map(|()| all)
        }
    }

    /// Starts the call again, if it has just failed with `EINTR`.
    pub fn restart_after_attach(task: StoppedTask, call: &CallEntry) -> io::Result<()> {
        let all = all_of(task)?;
        match (all.rip, all.orig_rax, all.rax as i32) == (call.ip, call.number.into(), -libc::EINTR)
        {
            true => set_result(task, RESTART_UNLESS_HANDLED),
            false => Ok(()),
        }
    }

    pub fn stack_registers(task: StoppedTask) -> Option<StackRegisters> {
        let all = all_of(task).ok()?;
        Some(StackRegisters {
            registers: Registers {
                ip: all.rip,
                sp: all.rsp,
                fp: all.rbp,
                extra: all.rbx,
            },
            thread_pointer: all.fs_base,
            is_compat: all.cs == COMPAT_CODE,
        })
    }

    fn set(task: StoppedTask, offset: usize, value: i64) -> io::Result<()> {
        // SAFETY: no memory is passed.
        unsafe { request(sys::PTRACE_POKEUSR, task.0, offset, value as usize) }
    }

    /// At a call's entry: makes the call with this number in its place, or none for -1.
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

    const GENERAL: usize = 1;
    const THREAD_POINTER: usize = 0x401;
    const CALL_NUMBER: usize = 0x404;

    /// Gets or sets the start of a set of registers, and returns how many bytes that was.
    fn transfer(kind: u32, task: StoppedTask, set: usize, bytes: &mut [u8]) -> io::Result<usize> {
        let mut vector = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: the kernel keeps within the vector.
        unsafe { request(kind, task.0, set, &raw mut vector as usize) }?;
        Ok(vector.iov_len)
    }

    /// Starts the call again, if it has just failed with `EINTR`. By this stop the kernel has
    /// decided against that, so the task is stepped back by hand.
    pub fn restart_after_attach(task: StoppedTask, call: &CallEntry) -> io::Result<()> {
        let mut all = [0_u64; 33];
        transfer(sys::PTRACE_GETREGSET, task, GENERAL, all.as_mut_bytes())?;
        let [result, .., ip] = &mut all;
        if (*ip, *result as i64) != (call.ip, (-libc::EINTR).into()) {
            return Ok(());
        }
        (*result, *ip) = (call.args[0], call.ip - 4);
        transfer(sys::PTRACE_SETREGSET, task, GENERAL, all.as_mut_bytes()).map(drop)
    }

    /// `None` for a 32-bit task, whose set is shorter.
    pub fn stack_registers(task: StoppedTask) -> Option<StackRegisters> {
        let mut all = [0_u64; 33];
        let len = transfer(sys::PTRACE_GETREGSET, task, GENERAL, all.as_mut_bytes()).ok()?;
        let [.., fp, extra, sp, ip] = all;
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
            is_compat: false,
        })
    }

    /// At a call's entry: makes the call with this number in its place, or none for -1.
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

pub use architecture::{replace_call, restart_after_attach, set_result, stack_registers};
