//! The functions that `.eh_frame` describes, and their landing pads: where each resumes after an
//! exception.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DwEhPe, EhFrame, EndianSlice, LittleEndian, Pointer, Reader,
    UnwindSection, constants,
};

use rtrace_stacks::elf::Elf;

const LONGEST_TABLE: u64 = 1 << 20;

pub struct UnwindEntry {
    pub code: Range<u64>,
    /// The address of the function's language-specific data area (LSDA), which lists its landing
    /// pads.
    handlers: Option<u64>,
}

/// The file's `.eh_frame` entries, sorted by address.
pub fn unwind_entries(file: &Elf) -> Vec<UnwindEntry> {
    let bytes = file.read(".eh_frame").unwrap_or_default();
    let start = |name| file.section(name).map_or(0, |it| it.address);
    let bases = BaseAddresses::default()
        .set_eh_frame(start(".eh_frame"))
        .set_text(start(".text"));
    let mut section = EhFrame::new(&bytes, LittleEndian);
    section.set_address_size(8);
    let (mut entries, mut found) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            found.push(UnwindEntry {
                code: function.initial_address()..function.end_address(),
                handlers: match function.lsda() {
                    Some(Pointer::Direct(address)) => Some(address),
                    _ => None,
                },
            });
        }
    }
    found.sort_unstable_by_key(|it| it.code.start);
    found
}

impl UnwindEntry {
    /// The addresses at which the function's `catch` blocks and clean-ups begin.
    pub fn landing_pads(&self, file: &Elf) -> Option<Vec<u64>> {
        const LONGEST_HEADER: u64 = 32;
        let address = self.handlers?;
        let bytes = file.read_loaded(address, LONGEST_HEADER)?;
        let mut header = EndianSlice::new(&bytes, LittleEndian);
        let base = match DwEhPe(header.read_u8().ok()?) {
            constants::DW_EH_PE_omit => self.code.start,
            encoding if encoding.application() == constants::DW_EH_PE_pcrel => address
                .wrapping_add(1)
                .wrapping_add(number(&mut header, encoding)?),
            encoding => number(&mut header, encoding)?,
        };
        if DwEhPe(header.read_u8().ok()?) != constants::DW_EH_PE_omit {
            // The offset of the table of types.
            header.read_uleb128().ok()?;
        }
        let (encoding, len) = (DwEhPe(header.read_u8().ok()?), header.read_uleb128().ok()?);
        let start = address.checked_add((bytes.len() - header.len()) as u64)?;
        let bytes = file.read_loaded(start, len.min(LONGEST_TABLE))?;
        let mut table = EndianSlice::new(&bytes, LittleEndian);
        // A row of the call-site table has a start, a length, a landing pad and an action.
        let row = || {
            let [_, _, pad] = [(); 3].map(|()| number(&mut table, encoding));
            table.read_uleb128().ok().and(pad)
        };
        Some(
            std::iter::from_fn(row)
                .filter(|pad| *pad != 0)
                .map(|pad| base.wrapping_add(pad))
                .collect(),
        )
    }
}

fn number(bytes: &mut EndianSlice<'_, LittleEndian>, encoding: DwEhPe) -> Option<u64> {
    match encoding.format() {
        constants::DW_EH_PE_uleb128 => bytes.read_uleb128().ok(),
        constants::DW_EH_PE_udata4 => bytes.read_u32().ok().map(u64::from),
        constants::DW_EH_PE_sdata4 => bytes
            .read_i32()
            .ok()
            .map(|it| i64::from(it).cast_unsigned()),
        constants::DW_EH_PE_absptr | constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 => {
            bytes.read_u64().ok()
        }
        _ => None,
    }
}
