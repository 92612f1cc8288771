//! Reads a jitdump, `jit-PID.dump`. A runtime appends to it, and maps it so that profilers can find
//! it.
//!
//! linux-perf-data parses the record bodies. Its reader does not validate lengths, so this file
//! splits the records itself.

use std::{
    fs::File,
    io::{BufReader, Read},
    sync::Arc,
};

use linux_perf_data::{
    Endianness,
    jitdump::{JitCodeDebugInfoRecord, JitCodeLoadRecord, JitCodeMoveRecord, JitDumpRecordType},
    linux_perf_event_reader::RawData,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::names::{JitNames, LineEntry};
use crate::elf::file::{NAME_LIMIT, OffsetReader};
use rtrace_model::Nanos;

const MAGIC: u32 = 0x4a69_5444;
const RECORD_LIMIT: u32 = 16 << 20;
/// The most bytes read for one stack, so that a huge file cannot stall the trace.
const READ_LIMIT: u64 = 256 << 20;
/// A timestamp more than this many nanoseconds in the future is assumed to be from a different
/// clock.
const SAME_CLOCK: u64 = 600_000_000_000;
/// V8 offsets the addresses in its line tables by the size of the ELF header that `perf inject`
/// puts before the code.
const INJECTED_HEADER: u64 = 0x40;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct RecordHeader {
    kind: u32,
    size: u32,
    time: u64,
}

pub struct JitDump {
    file: File,
    /// The file offset of the next record. 0 until the file's header has been read.
    read: u64,
    /// The timestamp of the record at `read`, if reading stopped because it was later than the
    /// stack.
    due: u64,
    /// The address and line table from the last debug info record, for the load record that
    /// follows.
    lines: (u64, Vec<LineEntry>),
}

impl JitDump {
    pub fn new(file: File) -> Self {
        Self {
            file,
            read: 0,
            due: 0,
            lines: (0, Vec::new()),
        }
    }

    /// Reads the records up to `time`. Later ones must wait, since the runtime may reuse an
    /// address.
    pub fn refresh(&mut self, time: Option<Nanos>, names: &mut JitNames) -> Option<()> {
        let is_ahead =
            |due: u64| time.is_some_and(|now| (1..SAME_CLOCK).contains(&due.wrapping_sub(now.0)));
        if is_ahead(self.due) {
            return None;
        }
        if self.read == 0 {
            let mut head = [0_u32; 3];
            OffsetReader::new(&self.file, 0)
                .read_exact(head.as_mut_bytes())
                .ok()?;
            self.read = (head[0] == MAGIC).then_some(head[2].into())?;
        }
        let mut records = BufReader::new(OffsetReader::new(&self.file, self.read).take(READ_LIMIT));
        let (mut header, mut body) = (RecordHeader::new_zeroed(), Vec::new());
        loop {
            records.read_exact(header.as_mut_bytes()).ok()?;
            if is_ahead(header.time) {
                self.due = header.time;
                return None;
            }
            let len = header.size.checked_sub(size_of::<RecordHeader>() as u32);
            body.resize(len.filter(|&len| len <= RECORD_LIMIT)? as usize, 0);
            records.read_exact(&mut body).ok()?;
            self.read += u64::from(header.size);
            take(
                JitDumpRecordType(header.kind),
                &body,
                &mut self.lines,
                names,
            );
        }
    }
}

fn take(
    kind: JitDumpRecordType,
    body: &[u8],
    lines: &mut (u64, Vec<LineEntry>),
    names: &mut JitNames,
) -> Option<()> {
    let (order, data) = (Endianness::NATIVE, RawData::Single(body));
    let text = |raw: RawData| -> Arc<str> {
        let raw = raw.as_slice();
        String::from_utf8_lossy(&raw[..raw.len().min(NAME_LIMIT)]).into()
    };
    match kind {
        JitDumpRecordType::JIT_CODE_LOAD => {
            let load = JitCodeLoadRecord::parse(order, data).ok()?;
            let (start, size) = (load.code_addr, load.code_bytes.len() as u64);
            let (owner, mut lines) = std::mem::take(lines);
            lines.retain(|_| owner == start);
            if lines
                .first()
                .is_some_and(|first| first.0 >= INJECTED_HEADER)
            {
                lines.iter_mut().for_each(|line| line.0 -= INJECTED_HEADER);
            }
            names.add(
                start..start.checked_add(size)?,
                text(load.function_name),
                lines,
            );
        }
        JitDumpRecordType::JIT_CODE_MOVE => {
            let moved = JitCodeMoveRecord::parse(order, data).ok()?;
            let start = moved.new_code_addr;
            names.relocate(
                moved.old_code_addr,
                start..start.checked_add(moved.code_size)?,
            );
        }
        JitDumpRecordType::JIT_CODE_DEBUG_INFO => {
            // Check the count first, since the parser allocates space for that many entries.
            let count = u64::from_ne_bytes(*body.get(8..)?.first_chunk()?);
            let info = (count <= body.len() as u64 / 16)
                .then(|| JitCodeDebugInfoRecord::parse(order, data))?
                .ok()?;
            let (mut found, mut file) = (Vec::new(), None);
            for entry in &info.entries {
                let path = text(entry.file_path);
                let shared = file.take().filter(|last| *last == path).unwrap_or(path);
                found.push((
                    entry.code_addr.checked_sub(info.code_addr)?,
                    file.insert(shared).clone(),
                    entry.line,
                ));
            }
            found.sort_by_key(|line| line.0);
            *lines = (info.code_addr, found);
        }
        _ => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn dump(records: &[(u32, u64, Vec<u8>)]) -> JitDump {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all([MAGIC, 1, 12].as_bytes()).unwrap();
        for (kind, time, body) in records {
            let head = [*kind, 16 + body.len() as u32];
            file.write_all(&[head.as_bytes(), time.as_bytes(), body].concat())
                .unwrap();
        }
        JitDump::new(file)
    }

    #[test]
    fn an_address_has_the_name_of_the_code_that_was_there_at_the_time() {
        let load = |name: &[u8]| [[0, 0, 0x100, 4, 0_u64].as_bytes(), name, &[0; 5]].concat();
        let moved = [0, 0, 0x100, 0x200, 4, 0_u64].as_bytes().to_vec();
        let mut dump = dump(&[(0, 10, load(b"old")), (1, 20, moved), (0, 30, load(b"new"))]);
        let mut names = JitNames::default();
        for (time, address, name) in [(15, 0x101, "old"), (25, 0x201, "old"), (35, 0x101, "new")] {
            dump.refresh(Some(Nanos(time)), &mut names);
            assert_eq!(
                names.frame(address, address, &mut false).symbol.as_deref(),
                Some(name)
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_records_are_read_to_the_end(records in prop::collection::vec(
            (0..4u32, prop::collection::vec(prop_oneof![4 => 0..4u64, 1 => any::<u64>()], 0..12)), 0..12,
        )) {
            let records: Vec<_> = records.iter().map(|(kind, body)| (*kind, 0, body.as_bytes().to_vec())).collect();
            let (mut dump, mut names) = (dump(&records), JitNames::default());
            dump.refresh(None, &mut names);
            (0..8).for_each(|address| _ = names.frame(address, address, &mut false));
            prop_assert_eq!(dump.read, dump.file.metadata().unwrap().len());
        }
    }
}
