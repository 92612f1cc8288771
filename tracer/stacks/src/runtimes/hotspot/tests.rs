//! Tests the readers on a tiny synthetic JVM whose memory is corrupted at random. Real JVMs are
//! tested in tests/e2e/java.rs.

use std::sync::{Arc, LazyLock};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use rtrace_ebpf::stack::Registers;

use super::*;
use crate::runtimes::interface::NativeView;
use rtrace_model::{Nanos, Truncation};

/// The size of every structure, and of a code heap segment.
const ROOM: u64 = 256;
const STATICS: [&str; 4] = [
    "Universe::_collectedHeap",
    "CodeCache::_heaps",
    "PerfMemory::_prologue",
    "StubRoutines::_call_stub_return_address",
];

#[derive(Clone)]
struct TinyVm {
    bytes: Vec<u8>,
    structs: Arc<VmStructs>,
    /// The addresses of the words that were written.
    written: Vec<u64>,
}

impl JvmMemory for TinyVm {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        assert!(len <= 4 << 20, "a read of {len} bytes");
        let rest = self.bytes.get(address as usize..).unwrap_or_default();
        rest[..len.min(rest.len())].into()
    }

    fn is_gone(&self) -> bool {
        false
    }
}

impl TinyVm {
    /// Makes an empty JVM. Each field that the layout needs gets the next free offset in its
    /// structure.
    fn new(version: i64) -> (Self, JvmLayout) {
        let mut structs = VmStructs(Default::default());
        let owner = |name: &str| {
            name.rsplit_once("::").map(|it| {
                it.0.replace("CodeBlob", "nmethod")
                    .replace("CompiledMethod", "nmethod")
                    .replace("<int>", "Base")
            })
        };
        let layout = loop {
            let name = match JvmLayout::of(&structs, version) {
                Ok(layout) => break layout,
                Err(name) => name,
            };
            let before = structs
                .0
                .keys()
                .filter(|it| owner(it) == owner(name))
                .count() as u64;
            let place = match STATICS.iter().position(|&it| it == name) {
                Some(index) => 8 + 8 * index as u64,
                None if name.starts_with("CodeHeap::") => 16 * before,
                None if name.contains("::") => 8 * before,
                None => ROOM,
            };
            structs.0.insert(name.into(), place);
        };
        (
            Self {
                bytes: vec![0; ROOM as usize],
                structs: structs.into(),
                written: Vec::new(),
            },
            layout,
        )
    }

    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
        self.written
            .extend((address..address + bytes.len() as u64).step_by(8));
    }

    fn raw(&mut self, bytes: &[u8]) -> u64 {
        let start = self.bytes.len() as u64;
        self.bytes.resize((start + ROOM) as usize, 0);
        self.put(start, bytes);
        start
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.raw(&Vec::from_iter(
            words.iter().flat_map(|word| word.to_le_bytes()),
        ))
    }

    /// Allocates a structure, and returns its address. Fields that this version lacks are skipped.
    fn structure(&mut self, fields: &[(&str, u64)]) -> u64 {
        let start = self.raw(&[]);
        for (name, value) in fields {
            if let Some(&offset) = self.structs.0.get(*name) {
                self.put(start + offset, &value.to_le_bytes());
            }
        }
        start
    }

    fn symbol(&mut self, text: &str) -> u64 {
        let start = self.structure(&[("Symbol::_length", text.len() as u64)]);
        self.put(start + self.structs.0["Symbol::_body"], text.as_bytes());
        start
    }

    /// Allocates a method, and returns its address and that of its 8 bytecodes. Line 3 starts at
    /// the first bytecode, and line 5 at the fifth.
    fn method(&mut self, name: &str) -> (u64, u64) {
        let [class, name] = ["shop/Basket", name].map(|text| self.symbol(text));
        let class = self.structure(&[("Klass::_name", class)]);
        let pool = self.structure(&[("ConstantPool::_pool_holder", class)]);
        self.words(&[name]);
        let constant = self.structure(&[
            ("ConstMethod::_constants", pool),
            ("ConstMethod::_constMethod_size", ROOM / 4),
            ("ConstMethod::_flags._flags", 1),
            ("ConstMethod::_code_size", 8),
        ]);
        let code = self.raw(&[0, 0, 0, 0, 0, 0, 0, 0, 3, 4 << 3 | 2]);
        (self.structure(&[("Method::_constMethod", constant)]), code)
    }

    /// Allocates a blob of six segments, in which the second method is inlined into the first.
    /// Returns the address of its code.
    fn blob(&mut self, name: u64, methods: [u64; 2], excludes_zero: bool) -> u64 {
        let start = self.raw(&[1]) + ROOM;
        let [code, metadata, scopes, pcs, end] = [1, 2, 3, 4, 5].map(|index| start + index * ROOM);
        let is_apart = self.structs.0.contains_key("nmethod::_immutable_data");
        // With `BlobParts::Apart`, the last two parts are in the opposite order.
        let [scopes, pcs] = if is_apart {
            [pcs, scopes]
        } else {
            [scopes, pcs]
        };
        self.structure(&[
            ("CodeBlob::_name", name),
            ("CodeBlob::_size", end - start),
            ("CodeBlob::_frame_size", 2),
            ("CodeBlob::_frame_complete_offset", 2),
            ("CodeBlob::_code_begin", code),
            ("CodeBlob::_code_end", metadata),
            ("CodeBlob::_code_offset", code - start),
            ("CodeBlob::_data_offset", metadata - start),
            ("CodeBlob::_mutable_data", metadata),
            ("CodeBlob::_mutable_data_size", ROOM),
            ("CompiledMethod::_scopes_data_begin", scopes),
            ("nmethod::_method", methods[0]),
            ("nmethod::_metadata_offset", metadata - start),
            ("nmethod::_dependencies_offset", end - start),
            ("nmethod::_immutable_data", start),
            ("nmethod::_immutable_data_size", end - start),
            ("nmethod::_scopes_data_offset", scopes - start),
            ("nmethod::_scopes_pcs_offset", pcs - start),
        ]);
        self.raw(&[0x55, 0x90, 0xe8, 0, 0, 0, 0, 0x5d, 0xc3]);
        (0..3).for_each(|_| _ = self.raw(&[]));
        self.put(metadata, &methods.map(u64::to_le_bytes).concat());
        self.put(pcs, &[7, 4].map(u64::to_le_bytes).concat());
        let zero = u8::from(excludes_zero);
        // An unused byte, then two scopes: each is the caller's offset, the method, and the
        // bytecode plus 1.
        self.put(scopes, &[0, 0, 1, 1, 1, 2, 5].map(|number| number + zero));
        code
    }
}

/// A thread in `price`, which is inlined into `total`, which the interpreter called from `main`.
fn running(version: i64) -> (TinyVm, JvmLayout, Registers) {
    let (mut vm, mut layout) = TinyVm::new(version);
    // The word at address 0 is 0, so no code has been freed since the stack was copied.
    layout.swept_methods = layout.has_sweeper.then_some(0);
    let [price, total, main] = ["price", "total", "main"].map(|name| vm.method(name));
    let names = ["nmethod", "Interpreter", "stub"].map(|name| vm.raw(name.as_bytes()));
    let low = vm.bytes.len() as u64;
    let [compiled, interpreter, stub] =
        names.map(|name| vm.blob(name, [total.0, price.0], layout.excludes_zero));
    let (high, map) = (vm.bytes.len() as u64, vm.raw(&[0, 1, 2, 3, 4, 5].repeat(3)));
    let heap = vm.structure(&[
        ("CodeHeap::_memory", low),
        ("CodeHeap::_segmap", map),
        ("CodeHeap::_log2_segment_size", ROOM.ilog2().into()),
    ]);
    vm.put(heap + layout.heap.high as u64, &high.to_le_bytes());
    let heaps = vm.words(&[heap]);
    let array = vm.structure(&[
        ("GrowableArrayBase::_len", 1),
        ("GrowableArray<int>::_data", heaps),
    ]);
    vm.put(layout.heap.heaps, &array.to_le_bytes());
    let sp = vm.bytes.len() as u64;
    let (fp, outer) = (sp + 8 * 11, sp + 8 * 13);
    vm.words(&[
        fp,
        interpreter + 7,
        0,
        main.1 + 5,
        0,
        0,
        0,
        0,
        main.0,
        sp + 16,
        outer,
        outer,
        stub + 7,
        0,
        1,
    ]);
    (
        vm,
        layout,
        Registers {
            ip: compiled + 2,
            sp,
            fp: 0,
            extra: 0,
        },
    )
}

/// Unwinds from `at`, and returns each frame's name and line.
fn walk(memory: &TinyVm, layout: &JvmLayout, mut at: Registers) -> Option<Vec<String>> {
    let vm = Vm {
        memory,
        layout,
        copied_at: Nanos(1),
    };
    let read = |address| memory.word(address, 0).ok_or(Truncation::TooDeep);
    let native = NativeView {
        read: &read,
        is_code: &|address| address == 1,
    };
    let mut walk = JavaWalk {
        vm,
        code: &mut CodeCache::read(vm)?,
        native,
        call_stub_return: 0,
    };
    let mut names = Vec::new();
    for depth in 0..8 {
        let Some((site, caller)) = walk.step(at, depth > 0) else {
            break;
        };
        names.extend(
            site.frames
                .iter()
                .map(|it| format!("{} {}", it.label(), it.line.unwrap_or(0))),
        );
        let Ok(caller) = caller else { break };
        at = caller;
    }
    Some(names)
}

#[test]
fn undamaged_it_has_all_its_frames() {
    for version in VERSIONS {
        let (vm, layout, at) = running(version);
        let expected = [
            "shop.Basket.price 5",
            "shop.Basket.total 3",
            "shop.Basket.main 5",
            "stub 0",
        ];
        assert_eq!(walk(&vm, &layout, at).unwrap(), expected, "{version}");
    }
}

static RUNNING: LazyLock<[(TinyVm, JvmLayout, Registers); 3]> =
    LazyLock::new(|| VERSIONS.map(running));

fn any_word() -> impl Strategy<Value = u64> {
    let edges = [
        u64::MAX,
        u64::MAX - 8,
        1 << 63,
        i32::MAX as u64,
        1 << 31,
        u32::MAX.into(),
    ];
    prop_oneof![
        0..12_u64,
        (0..64_u64).prop_map(|it| it * ROOM),
        0..64 * ROOM,
        prop::sample::select(edges.to_vec()),
        any::<u64>()
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_damage_leaves_a_bounded_number_of_frames(
        version in 0..VERSIONS.len(),
        damage in prop::collection::vec((any::<Index>(), any_word()), 1..6),
        (ip, fp) in (prop::option::of(0..24 * ROOM), any_word()),
    ) {
        let (whole, layout, at) = &RUNNING[version];
        let (mut vm, at) = (whole.clone(), *at);
        for (place, word) in damage {
            vm.put(*place.get(&vm.written), &word.to_le_bytes());
        }
        let at = ip.map_or(at, |further| Registers { ip: at.ip + further, fp, ..at });
        prop_assert!(walk(&vm, layout, at).is_none_or(|names| names.len() <= 8 * 128));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_table_of_structures_ends(words in prop::collection::vec(prop_oneof![(0..9_u64).prop_map(|it| 8 * it), any_word()], 32)) {
        let mut vm = RUNNING[0].0.clone();
        vm.bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let structs = VmStructs::read(&vm, |name| Some(8 * (name.len() as u64 % 4)));
        prop_assert!(structs.is_none_or(|structs| structs.0.len() <= 2 * 8192));
    }
}
