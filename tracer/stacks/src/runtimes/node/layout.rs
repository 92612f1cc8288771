//! Where one build of V8 keeps things, as far as its binary and its version tell.
//!
//! The `v8dbg_*` symbols give the numbers of types and many offsets, but not all that are needed,
//! and their names change between versions. The other offsets are listed here for each version.
//! Those that are equal in all three versions are constants next to the code that uses them.

use iced_x86::{Code, Decoder, DecoderOptions, OpKind, Register};

use crate::runtimes::interface::MappedLibrary;
use rtrace_model::Pid;

/// The flags with which Node writes a perf map.
pub const PERF_MAP_FLAGS: &str = "node --perf-basic-prof --interpreted-frames-native-stack";

const MARK_COMPACT: &str = "_ZN2v88internal4Heap11MarkCompactEv";
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
const TRANSLATION_OPERANDS: &str =
    "_ZZN2v88internal29TranslationOpcodeOperandCountENS0_17TranslationOpcodeEE6counts";
const VERSION: [&str; 2] = [
    "_ZN2v88internal7Version6major_E",
    "_ZN2v88internal7Version6minor_E",
];

pub struct V8Layout {
    pub offsets: &'static Offsets,
    pub types: InstanceTypes,
    /// The kind of code that the baseline compiler makes. Maglev's and TurboFan's kinds follow it.
    pub baseline_kind: u32,
    /// The offset, in a `Heap`, of the count of full garbage collections.
    pub collection_count: u64,
    /// The length of each bytecode: a row for operands of each of the three widths.
    pub bytecode_sizes: Vec<u8>,
    /// The number of operands of each opcode in a translation. Empty if the binary does not say.
    pub translation_operands: Vec<u8>,
}

/// The numbers by which a heap object's map says what the object is.
pub struct InstanceTypes {
    pub bytecode: u16,
    pub code: u16,
    pub interpreter_data: u16,
    pub oddball: u16,
    pub scope_info: u16,
    pub script: u16,
    pub shared: u16,
    pub weak_list: u16,
}

/// Offsets in bytes, named by the V8 class that they are in.
#[derive(Clone, Copy)]
pub struct Offsets {
    pub closure_shared: usize,
    pub shared_name: usize,
    pub shared_script: usize,
    /// A `ScopeInfo` has its function's place in the source before its variables, and its flags are
    /// a plain integer.
    pub scope_starts_with_position: bool,
    pub bytecode_positions: usize,
    pub bytecode_start: usize,
    /// The deoptimization data of optimized code, or the bytecode of baseline code. The table of
    /// positions follows it.
    pub code_origin: usize,
    pub code_flags: usize,
    pub code_size: usize,
    /// The length of the header before the instructions of generated code.
    pub stream_header: u64,
    pub deopt_literals: usize,
    /// The function of optimized code. The places of its inlined calls follow it.
    pub deopt_shared: usize,
    /// The count of entries in a safepoint table, and the first entry in one of TurboFan's.
    pub safepoint_count: usize,
    pub safepoint_entries: usize,
    /// The pointers that lead from the start of a page to its `Heap`.
    pub page_to_heap: &'static [u64],
}

const NODE_20: Offsets = Offsets {
    closure_shared: 24,
    shared_name: 16,
    shared_script: 32,
    scope_starts_with_position: false,
    bytecode_positions: 32,
    bytecode_start: 54,
    code_origin: 16,
    code_flags: 48,
    code_size: 56,
    stream_header: 16,
    deopt_literals: 32,
    deopt_shared: 64,
    safepoint_count: 0,
    safepoint_entries: 8,
    page_to_heap: &[16],
};

const NODE_22: Offsets = Offsets {
    closure_shared: 32,
    bytecode_positions: 24,
    bytecode_start: 64,
    code_origin: 8,
    code_size: 52,
    stream_header: 32,
    page_to_heap: &[24],
    ..NODE_20
};

const NODE_24: Offsets = Offsets {
    shared_name: 24,
    shared_script: 40,
    scope_starts_with_position: true,
    code_flags: 52,
    code_size: 56,
    deopt_literals: 40,
    deopt_shared: 72,
    safepoint_count: 4,
    safepoint_entries: 12,
    page_to_heap: &[8, 64],
    ..NODE_22
};

impl V8Layout {
    /// `Ok(None)` if the file has no V8 in it. An error says why its V8 cannot be read.
    pub fn of(library: &dyn MappedLibrary, family: &[Pid]) -> Result<Option<Self>, String> {
        let contents = |name| library.contents(name, family);
        let number = |name| Some(u32::from_le_bytes(*contents(name)?.first_chunk()?));
        let (tagged_size, version) = (number("v8dbg_TaggedSize"), VERSION.map(number));
        if tagged_size.is_none() && version[0].is_none() {
            return Ok(None);
        }
        let refuse = |why: &str| format!("{why}; try: {PERF_MAP_FLAGS}");
        if !cfg!(target_arch = "x86_64") {
            return Err(refuse("rtrace supports Node only on x86-64"));
        }
        let stripped = || refuse("its binary lacks symbols that describe V8");
        let offsets = match version {
            [Some(11), Some(3)] => &NODE_20,
            [Some(12), Some(4)] => &NODE_22,
            [Some(13), Some(6)] => &NODE_24,
            [Some(major), Some(minor)] => {
                return Err(refuse(&format!(
                    "it has V8 {major}.{minor}, and rtrace supports that of Node 20, 22 and 24"
                )));
            }
            _ => return Err(stripped()),
        };
        if tagged_size.ok_or_else(stripped)? != 8 {
            return Err(refuse("it was built with pointer compression"));
        }
        let kind = |name| number(name).map(|it| it as u16).ok_or_else(stripped);
        let collection = contents(MARK_COMPACT).ok_or_else(stripped)?;
        Ok(Some(Self {
            offsets,
            types: InstanceTypes {
                bytecode: kind("v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
                code: kind("v8dbg_type_Code__CODE_TYPE")?,
                interpreter_data: kind("v8dbg_type_InterpreterData__INTERPRETER_DATA_TYPE")?,
                oddball: kind("v8dbg_type_Oddball__ODDBALL_TYPE")?,
                scope_info: kind("v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE")?,
                script: kind("v8dbg_type_Script__SCRIPT_TYPE")?,
                shared: kind("v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
                weak_list: kind("v8dbg_type_WeakArrayList__WEAK_ARRAY_LIST_TYPE")?,
            },
            baseline_kind: kind("v8dbg_CodeKindBaseline")?.into(),
            collection_count: incremented_field(&collection)
                .ok_or_else(|| refuse("its count of garbage collections cannot be found"))?,
            bytecode_sizes: contents(BYTECODE_SIZES).ok_or_else(stripped)?,
            translation_operands: (contents(TRANSLATION_OPERANDS).into_iter().flatten())
                .step_by(4)
                .collect(),
        }))
    }
}

/// The offset of the only 32-bit field to which this machine code adds one. No symbol gives the
/// place of the count of collections, but the function that does a collection increments it.
fn incremented_field(code: &[u8]) -> Option<u64> {
    let decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut fields = decoder.into_iter().filter(|it| {
        let adds_one =
            it.code() == Code::Inc_rm32 || it.code() == Code::Add_rm32_imm8 && it.immediate8() == 1;
        adds_one
            && it.op0_kind() == OpKind::Memory
            && ![Register::RIP, Register::RSP].contains(&it.memory_base())
    });
    let first = fields.next()?.memory_displacement64();
    (fields.all(|it| it.memory_displacement64() == first)).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_the_only_field_that_is_incremented() {
        // addl $1,0x238(%rbx), incl 0x1b0(%r12), and add $1,%eax.
        let add = [0x83, 0x83, 0x38, 2, 0, 0, 1];
        let inc = [0x41, 0xff, 0x84, 0x24, 0xb0, 1, 0, 0];
        let register = [0x83, 0xc0, 1];
        assert_eq!(incremented_field(&inc), Some(0x1b0));
        assert_eq!(
            incremented_field(&[&register[..], &add].concat()),
            Some(0x238)
        );
        assert_eq!(incremented_field(&[&add[..], &inc].concat()), None);
        assert_eq!(incremented_field(&register), None);
    }
}
