//! Notices that a process runs a Go program, and works out how the engine can find a thread's
//! goroutine.

use std::os::unix::fs::FileExt;

use object::{
    LittleEndian as LE,
    elf::{EM_X86_64, FileHeader64, PF_X, PT_LOAD},
    read::elf::{FileHeader, ProgramHeader},
};
use rtrace_ebpf::runtimes::{InterpreterProcess, go::GoProgram};

use super::{layout::GoLayout, table::GoTable};
use crate::{
    elf::file::Elf,
    runtimes::{files::KnownFiles, interface::InterpreterFinder},
};
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::Pid;

#[derive(Default)]
pub struct GoFinder(KnownFiles<Result<InterpreterProcess, &'static str>>);

impl InterpreterFinder for GoFinder {
    fn find(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
    ) -> Result<Option<InterpreterProcess>, String> {
        let name = mapped
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        if name.ends_with(".so") || name.contains(".so.") {
            return Ok(None);
        }
        let known = self.0.of(pid, mapped, |elf| describe(&elf).transpose());
        let known = known.copied().transpose();
        known.map_err(|why| format!("the goroutines of {name:?} cannot be read: {why}"))
    }
}

fn describe(elf: &Elf) -> Result<Option<InterpreterProcess>, &'static str> {
    let Some(table) = GoTable::of(elf)? else {
        return Ok(None);
    };
    let layout = GoLayout::of(elf, &table)?;
    // `GoLayout` has checked that the offsets are small.
    let program = GoProgram {
        in_thread_data: thread_data_offset(elf, &table).unwrap_or(0),
        goroutine_thread: layout.thread as u16,
        goroutine_id: layout.id as u16,
        goroutine_parent: layout.parent.unwrap_or(0) as u16,
        thread_goroutine: layout.thread_goroutine as u16,
        thread_id: layout.thread_id as u16,
        reserved: 0,
    };
    let code_size = code_size(elf).ok_or("its program headers cannot be read")?;
    Ok(Some(InterpreterProcess::Go { code_size, program }))
}

/// The distance from the start of the first executable segment to the end of the last, which the
/// kernel keeps for a process's program.
fn code_size(elf: &Elf) -> Option<u64> {
    let mut bytes = vec![0; 4096];
    elf.file.read_exact_at(&mut bytes, 0).ok()?;
    let header = FileHeader64::<LE>::parse(&*bytes).ok()?;
    let segments = header.program_headers(LE, &*bytes).ok()?.iter();
    let code = segments.filter(|it| it.p_type(LE) == PT_LOAD && it.p_flags(LE) & PF_X != 0);
    let end = code
        .clone()
        .map(|it| it.p_vaddr(LE).saturating_add(it.p_filesz(LE)));
    end.max()?.checked_sub(code.map(|it| it.p_vaddr(LE)).min()?)
}

/// Where thread-local storage has the current goroutine. The linker chooses that, so it is taken from
/// a function that begins by loading it.
fn thread_data_offset(elf: &Elf, table: &GoTable) -> Option<i32> {
    let start_of = |name| elf.read_loaded(table.code_of(name)?.start, 48);
    if elf.machine == EM_X86_64 {
        // `mov %fs:OFFSET,REG`, or `mov $OFFSET,REG` and then a load through `%fs`.
        let offset = |code: &[u8]| match *code {
            [0x64, 0x48 | 0x4c, 0x8b, _, 0x25, a, b, c, d]
            | [0x48 | 0x49, 0xc7, 0xc0..=0xc7, a, b, c, d, 0x64, _] => {
                Some(i32::from_le_bytes([a, b, c, d]))
            }
            _ => None,
        };
        return start_of("runtime.morestack")?.windows(9).find_map(offset);
    }
    // `mrs x0, tpidr_el0`, and then a `movz` or `movk` that sets the low half of `x27`.
    let code = start_of("runtime.load_g")?;
    let instructions = code.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it));
    let mut after = instructions.skip_while(|&it| it != 0xd53b_d040).take(3);
    let setting = after.find(|it| it & 0xdfe0_001f == 0xd280_001b)?;
    Some((setting >> 5 & 0xffff).cast_signed())
}
