//! The offsets of the fields that unwinding reads, in one build of HotSpot. The JVM exports the
//! offsets, but their meaning changes between versions, so only the tested versions are supported.

use super::{memory::JvmMemory, structs::VmStructs};
use rtrace_model::Nanos;

pub const VERSIONS: [i64; 3] = [17, 21, 25];

/// The JVM's memory and layout, as needed to read one stack's frames.
#[derive(Clone, Copy)]
pub struct Vm<'a> {
    pub memory: &'a dyn JvmMemory,
    pub layout: &'a JvmLayout,
    /// When the stack was copied.
    pub copied_at: Nanos,
}

pub struct JvmLayout {
    /// From JDK 20, compressed numbers have no zero byte.
    pub excludes_zero: bool,
    /// The address of the variable that holds the address in `call_stub` to which Java code
    /// returns.
    pub call_stub_return: u64,
    /// Up to JDK 19, a thread of its own frees compiled code, and not the garbage collector.
    pub has_sweeper: bool,
    /// The addresses of two variables that only the symbol table gives, if it was not stripped.
    pub swept_methods: Option<u64>,
    pub stub_list: Option<u64>,
    pub loaders: Option<LoaderLayout>,
    pub heap: HeapLayout,
    pub blob: BlobLayout,
    pub method: MethodLayout,
    pub counters: CounterLayout,
}

pub struct LoaderLayout {
    /// The address of the pointer to the class `java.lang.Object`.
    pub object_class: u64,
    /// The field of a `Klass` that points to its `ClassLoaderData`, which has the other two.
    pub of_class: usize,
    pub next: usize,
    pub is_hidden: usize,
}

pub struct HeapLayout {
    /// The address of the pointer to the array of heaps.
    pub heaps: u64,
    pub array_len: usize,
    pub array_data: usize,
    pub size: usize,
    pub low: usize,
    pub high: usize,
    pub segment_map: usize,
    pub segment_shift: usize,
    pub block_size: usize,
    pub block_used: usize,
}

pub struct BlobLayout {
    /// The size of an `nmethod` header, the largest kind of blob header that is read.
    pub size: usize,
    pub name: usize,
    pub length: usize,
    pub frame_size: usize,
    pub frame_complete: usize,
    pub method: usize,
    pub compile_id: usize,
    pub original_pc: usize,
    pub pcs: usize,
    pub pc_size: usize,
    pub pc_offset: usize,
    pub pc_scope: usize,
    pub parts: BlobParts,
}

/// The offsets of the header fields that locate a blob's parts.
pub enum BlobParts {
    /// Up to JDK 21, all parts are inside the blob, and some are located by pointers.
    Inside {
        code: [usize; 2],
        deopt_handlers: [usize; 2],
        metadata: usize,
        scopes: usize,
        pcs_end: usize,
    },
    /// After JDK 21, only the code is inside the blob, and all parts are located by offsets.
    Apart {
        code: [usize; 2],
        deopt_handlers: [usize; 2],
        mutable: usize,
        mutable_size: usize,
        metadata: usize,
        immutable: usize,
        immutable_size: usize,
        scopes: usize,
    },
}

pub struct MethodLayout {
    pub const_method: usize,
    /// The size of a `ConstMethod`. The method's bytecodes follow it.
    pub size: usize,
    pub words: usize,
    pub flags: usize,
    pub code_size: usize,
    pub name_index: usize,
    pub pool: usize,
    pub pool_size: usize,
    pub pool_holder: usize,
    pub pool_cache: usize,
    pub source_index: usize,
    pub class_name: usize,
    pub symbol_length: usize,
    pub symbol_body: usize,
}

pub struct CounterLayout {
    /// The address of the pointer to the `PerfDataPrologue`, which precedes the counters.
    pub prologue: u64,
    pub prologue_size: usize,
    pub first: usize,
    pub count: usize,
    pub entry_size: usize,
    pub next: usize,
    pub name: usize,
    pub value: usize,
    /// The address of the pointer to the `CollectedHeap`, which counts collections in any JVM.
    pub heap: u64,
    pub collections: usize,
}

impl JvmLayout {
    /// Looks up all offsets for a JDK version. An error is the name of a missing field or type.
    pub fn of(structs: &VmStructs, version: i64) -> Result<Self, &'static str> {
        Ok(Self {
            excludes_zero: version >= 20,
            call_stub_return: structs.address("StubRoutines::_call_stub_return_address")?,
            has_sweeper: version < 20,
            swept_methods: None,
            stub_list: None,
            loaders: LoaderLayout::of(structs).ok(),
            heap: HeapLayout::of(structs)?,
            blob: BlobLayout::of(structs, version)?,
            method: MethodLayout::of(structs)?,
            counters: CounterLayout::of(structs)?,
        })
    }
}

impl LoaderLayout {
    fn of(structs: &VmStructs) -> Result<Self, &'static str> {
        const OBJECT: &str = "vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]";
        Ok(Self {
            object_class: structs.address(OBJECT)?,
            of_class: structs.place("Klass::_class_loader_data")?,
            next: structs.place("ClassLoaderData::_next")?,
            is_hidden: structs.place("ClassLoaderData::_has_class_mirror_holder")?,
        })
    }
}

impl HeapLayout {
    fn of(structs: &VmStructs) -> Result<Self, &'static str> {
        let at = |name| structs.place(name);
        let low = at("VirtualSpace::_low_boundary")?;
        Ok(Self {
            heaps: structs.address("CodeCache::_heaps")?,
            array_len: at("GrowableArrayBase::_len")?,
            array_data: at("GrowableArray<int>::_data")?,
            size: at("CodeHeap")?,
            low: at("CodeHeap::_memory")? + low,
            high: at("CodeHeap::_memory")? + at("VirtualSpace::_high_boundary")?,
            segment_map: at("CodeHeap::_segmap")? + low,
            segment_shift: at("CodeHeap::_log2_segment_size")?,
            block_size: at("HeapBlock")?,
            block_used: at("HeapBlock::_header")? + at("HeapBlock::Header::_used")?,
        })
    }
}

impl BlobLayout {
    fn of(structs: &VmStructs, version: i64) -> Result<Self, &'static str> {
        let at = |name| structs.place(name);
        let parts = match version {
            ..=21 => BlobParts::Inside {
                code: [at("CodeBlob::_code_begin")?, at("CodeBlob::_code_end")?],
                deopt_handlers: [
                    at("CompiledMethod::_deopt_handler_begin")?,
                    at("CompiledMethod::_deopt_mh_handler_begin")?,
                ],
                metadata: at("nmethod::_metadata_offset")?,
                scopes: at("CompiledMethod::_scopes_data_begin")?,
                pcs_end: at("nmethod::_dependencies_offset")?,
            },
            _ => BlobParts::Apart {
                code: [at("CodeBlob::_code_offset")?, at("CodeBlob::_data_offset")?],
                deopt_handlers: [
                    at("nmethod::_deopt_handler_offset")?,
                    at("nmethod::_deopt_mh_handler_offset")?,
                ],
                mutable: at("CodeBlob::_mutable_data")?,
                mutable_size: at("CodeBlob::_mutable_data_size")?,
                metadata: at("CodeBlob::_relocation_size")?,
                immutable: at("nmethod::_immutable_data")?,
                immutable_size: at("nmethod::_immutable_data_size")?,
                scopes: at("nmethod::_scopes_data_offset")?,
            },
        };
        Ok(Self {
            size: at("nmethod")?,
            name: at("CodeBlob::_name")?,
            length: at("CodeBlob::_size")?,
            frame_size: at("CodeBlob::_frame_size")?,
            frame_complete: at("CodeBlob::_frame_complete_offset")?,
            method: at("CompiledMethod::_method").or(at("nmethod::_method"))?,
            compile_id: at("nmethod::_compile_id")?,
            original_pc: at("nmethod::_orig_pc_offset")?,
            pcs: at("nmethod::_scopes_pcs_offset")?,
            pc_size: at("PcDesc")?,
            pc_offset: at("PcDesc::_pc_offset")?,
            pc_scope: at("PcDesc::_scope_decode_offset")?,
            parts,
        })
    }
}

impl MethodLayout {
    fn of(structs: &VmStructs) -> Result<Self, &'static str> {
        let at = |name| structs.place(name);
        Ok(Self {
            const_method: at("Method::_constMethod")?,
            size: at("ConstMethod")?,
            words: at("ConstMethod::_constMethod_size")?,
            flags: at("ConstMethod::_flags").or(at("ConstMethod::_flags._flags"))?,
            code_size: at("ConstMethod::_code_size")?,
            name_index: at("ConstMethod::_name_index")?,
            pool: at("ConstMethod::_constants")?,
            pool_size: at("ConstantPool")?,
            pool_holder: at("ConstantPool::_pool_holder")?,
            pool_cache: at("ConstantPool::_cache")?,
            source_index: at("ConstantPool::_source_file_name_index")?,
            class_name: at("Klass::_name")?,
            symbol_length: at("Symbol::_length")?,
            symbol_body: at("Symbol::_body")?,
        })
    }
}

impl CounterLayout {
    fn of(structs: &VmStructs) -> Result<Self, &'static str> {
        let at = |name| structs.place(name);
        Ok(Self {
            prologue: structs.address("PerfMemory::_prologue")?,
            prologue_size: at("PerfDataPrologue")?,
            first: at("PerfDataPrologue::entry_offset")?,
            count: at("PerfDataPrologue::num_entries")?,
            entry_size: at("PerfDataEntry")?,
            next: at("PerfDataEntry::entry_length")?,
            name: at("PerfDataEntry::name_offset")?,
            value: at("PerfDataEntry::data_offset")?,
            heap: structs.address("Universe::_collectedHeap")?,
            collections: at("CollectedHeap::_total_collections")?,
        })
    }
}
