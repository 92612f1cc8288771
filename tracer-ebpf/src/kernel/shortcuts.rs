//! Decides at a syscall's entry whether its plan's [`shortcut`] applies.

use rtrace_ebpf::{
    control::option,
    plan::{CallPlan, shortcut},
};

use super::{files, memory::Address, task::KernelTask};

const S_IFMT: u16 = 0o170_000;
const S_IFREG: u16 = 0o100_000;
const S_IFSOCK: u16 = 0o140_000;
const ANON_INODE_FS_MAGIC: u32 = 0x0904_1934;

#[inline(always)]
pub fn are_wanted() -> bool {
    setting!(more_options) & option::more::SHORTCUTS != 0
}

/// Whether the syscall is left out of the trace.
#[inline(always)]
pub fn drops(task: KernelTask, registers: Address, plan: &CallPlan) -> bool {
    are_wanted()
        && plan.shortcut == shortcut::ONLY_SOCKETS
        && file_type(first_inode(task, registers)) != S_IFSOCK
}

/// Whether the plan is run only if the syscall blocks.
#[inline(always)]
pub fn defers(task: KernelTask, registers: Address, plan: &CallPlan) -> bool {
    are_wanted()
        && match plan.shortcut {
            shortcut::DEFERRED => true,
            shortcut::DEFERRED_ON_FILES => is_regular(first_inode(task, registers)),
            _ => false,
        }
}

/// Recent kernels give an eventfd and its like the mode of a regular file.
#[inline(always)]
fn is_regular(inode: Address) -> bool {
    file_type(inode) == S_IFREG
        && inode.follow(at!(inode_super)).read::<u32>(at!(super_magic)) != ANON_INODE_FS_MAGIC
}

/// The inode of the descriptor in a native syscall's first argument, or null.
#[inline(always)]
fn first_inode(task: KernelTask, registers: Address) -> Address {
    let fd = registers.load::<u64>(at!(arg0)) as i32;
    files::open_file(task.0.follow(at!(task_files)), fd).follow(at!(file_inode))
}

#[inline(always)]
fn file_type(inode: Address) -> u16 {
    inode.read::<u16>(at!(inode_mode)) & S_IFMT
}
