//! A function's machine code and source lines, from the binary that a recording names.

use std::{
    fs::{self, File},
    io::{BufRead, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use object::elf::{EM_386, EM_AARCH64, EM_X86_64};

use super::{
    elf::{
        file::Elf,
        find::{VDSO, open_regular},
    },
    symbolizer::{Symbolizer, ThreadSnapshot},
};
use rtrace_kernel::{
    mappings::{FileIdentity, MappedCode},
    symbols,
};
use rtrace_model::{Module, Pid, Stack};

/// A limit on a function's length, in bytes, which no real function reaches.
const LONGEST: u64 = 4 << 20;
const LARGEST_SOURCE: u64 = 32 << 20;
/// A pid that no process has, so that files are not looked up under another process's root.
const NO_PROCESS: Pid = Pid(0);
/// The address at which the symbolizer is told that the file is mapped.
const BASE: u64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    X86_64,
    X86,
    Arm64,
}

pub struct Code {
    pub machine: InstructionSet,
    pub bytes: Vec<u8>,
    /// The link-time address of the first byte.
    pub address: u64,
    /// The recording has no build id, so the file may differ from the one that was recorded.
    pub unverified: bool,
    /// The file offset of the first byte.
    offset: u64,
    names: Option<Symbolizer>,
}

impl Code {
    /// Reads the code at the file offsets `range` of `module`, whose file is currently at `path`.
    pub fn of_file(module: &Module, path: &Path, range: &Range<u64>) -> Result<Self> {
        let mut mapped = MappedCode {
            range: BASE..2 * BASE,
            offset: 0,
            path: path.into(),
            identity: FileIdentity::default(),
            existed: 0,
            pinned: None,
        };
        let elf = if path == Path::new(VDSO) {
            mapped.identity.build_id.clone_from(&module.build_id);
            super::elf::find::open_elf(&mapped, &[])
                .context("this kernel's vDSO is not the one that was recorded")?
        } else {
            mapped.path = fs::canonicalize(path).with_context(|| format!("{}", path.display()))?;
            let file =
                open_regular(path).with_context(|| format!("cannot read {}", path.display()))?;
            mapped.identity = FileIdentity::of(&file.metadata()?);
            Elf::parse(Arc::new(file)).with_context(|| format!("{} is not ELF", path.display()))?
        };
        ensure!(
            module.build_id.is_empty() || module.build_id == elf.build_id,
            "{} is another build than the one that was recorded",
            path.display()
        );
        let mut names = Symbolizer::default();
        names.map(NO_PROCESS, mapped);
        let address = elf.segments.address(range.start);
        Ok(Self {
            machine: machine(&elf)?,
            bytes: read(&elf.file, range.start, range)?,
            address: address.context("the function lies outside the file's code")?,
            unverified: module.build_id.is_empty(),
            offset: range.start,
            names: Some(names),
        })
    }

    /// Reads a function from the running kernel. `name` must be at exactly the recorded address,
    /// which KASLR changes on each boot.
    pub fn of_kernel(name: &str, range: &Range<u64>) -> Result<Self> {
        let start = format!("{:016x} ", range.start);
        let lines = symbols::kallsyms()?.lines();
        let mut here = lines
            .map_while(Result::ok)
            .filter(|line| line.starts_with(&start));
        ensure!(
            here.any(|line| line.split_ascii_whitespace().nth(2) == Some(name)),
            "reading the kernel's code needs root, and no reboot since the recording"
        );
        let core = symbols::core().context("cannot read /proc/kcore")?;
        let elf = Elf::parse(Arc::new(core)).context("/proc/kcore is not ELF")?;
        let offset = elf
            .segments
            .offset(range.start)
            .context("/proc/kcore lacks that address")?;
        Ok(Self {
            machine: machine(&elf)?,
            bytes: read(&elf.file, offset, range)?,
            address: range.start,
            unverified: false,
            offset,
            names: None,
        })
    }

    /// The frames at a link-time address: any inlined functions, then the function containing them.
    pub fn frames_at(&mut self, address: u64) -> Option<Stack> {
        let offset = self.offset.wrapping_add(address.wrapping_sub(self.address));
        let thread = ThreadSnapshot {
            pid: NO_PROCESS,
            live: None,
            kernel_frames: &[],
            from_program: false,
            user_frames: &[BASE.wrapping_add(offset)],
            registers: None,
            bytes: &[],
            compat: false,
        };
        Some(self.names.as_mut()?.stack(&thread))
    }
}

/// The lines of a source file. Empty if the file cannot be read on this machine.
pub fn source_lines(path: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    // Read no more than the stated size. Files in /proc report a size of 0, and reading some of
    // them blocks or consumes their contents.
    if let Some(file) = open_regular(path.as_ref())
        && let Ok(size) = file.metadata().map(|metadata| metadata.len())
        && file
            .take(size.min(LARGEST_SOURCE))
            .read_to_end(&mut bytes)
            .is_ok()
    {
        return String::from_utf8_lossy(&bytes)
            .lines()
            .map(str::to_owned)
            .collect();
    }
    Vec::new()
}

fn machine(elf: &Elf) -> Result<InstructionSet> {
    Ok(match elf.machine {
        EM_X86_64 => InstructionSet::X86_64,
        EM_386 => InstructionSet::X86,
        EM_AARCH64 => InstructionSet::Arm64,
        other => bail!("rtrace cannot disassemble ELF machine {other}"),
    })
}

fn read(file: &File, offset: u64, range: &Range<u64>) -> Result<Vec<u8>> {
    let length = range.end.saturating_sub(range.start);
    ensure!(
        (1..=LONGEST).contains(&length),
        "the function's length is not known"
    );
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)
        .context("cannot read the function's code")?;
    Ok(bytes)
}
