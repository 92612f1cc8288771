//! Java methods: their names, and the lines of their bytecodes.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{layout::Vm, loaders::Loaders, stream::CompressedStream, unloading::Unloading};
use crate::{
    elf::{file::NAME_LIMIT, rule::UnwindRule},
    site::Site,
};
use rtrace_model::{Frame, Language, Nanos};

const HAS_LINES: u16 = 1;
const LINE_TABLE_LIMIT: u64 = 256 << 10;
/// A cached method is read again after this long, since an agent may have redefined its class.
const KEPT_FOR: Nanos = Nanos(1_000_000_000);

#[derive(PartialEq)]
struct MethodFacts {
    /// The name as in a Java stack trace: `java.util.HashMap.get`.
    name: Arc<str>,
    file: Option<Arc<str>>,
    /// The address range of the method's bytecodes. Empty for a native method.
    code: Range<u64>,
    /// Pairs of a bytecode index and the line that starts there, unsorted.
    lines: Vec<(u32, u32)>,
    /// The addresses of the class, and of the cache of its constant pool.
    class: u64,
    pool_cache: u64,
}

pub struct Method {
    facts: MethodFacts,
    /// The method's class is never unloaded.
    pub is_permanent: bool,
    /// The times between which the method is known to have been at its address.
    since: Cell<Nanos>,
    until: Cell<Nanos>,
    /// A cache of sites, keyed by line.
    sites: RefCell<FxHashMap<Option<u32>, Rc<Site>>>,
}

/// A method, and the state of the JVM when it was last read.
struct CachedMethod {
    method: Rc<Method>,
    read: Nanos,
    stamp: Option<[u64; 2]>,
    collections: u64,
}

#[derive(Default)]
pub struct Methods {
    known: FxHashMap<u64, CachedMethod>,
    loaders: Loaders,
    pub unloading: Unloading,
    pub weight: usize,
}

impl Methods {
    pub fn clear(&mut self) {
        (self.known, self.weight) = Default::default();
    }

    /// The method that was at `address` when the stack was copied, or else the one there now.
    pub fn get(&mut self, vm: Vm, address: u64) -> Option<Rc<Method>> {
        self.unloading.catch_up(vm);
        let known = self.known.get(&address).map(|it| &it.method);
        match known.filter(|it| (it.since.get()..=it.until.get()).contains(&vm.copied_at)) {
            Some(method) => Some(method.clone()),
            None => self.current(vm, address),
        }
    }

    /// The method that is at `address` now.
    pub fn current(&mut self, vm: Vm, address: u64) -> Option<Rc<Method>> {
        let Unloading { stamp, seen, .. } = self.unloading;
        let (collections, known) = (self.unloading.collections(), self.known.get(&address));
        if let Some(known) = known
            && (known.method.is_permanent || stamp.is_some() && known.stamp == stamp)
            && (seen - known.read < KEPT_FOR || vm.memory.is_gone())
        {
            known.method.until.update(|until| until.max(seen));
            return Some(known.method.clone());
        }
        // Another class may replace this one as soon as it is read, so the time is taken first.
        let before = vm.memory.as_of();
        let facts = MethodFacts::read(vm, address)?;
        let read = before.min(vm.memory.as_of());
        self.unloading.refresh(vm);
        let method = match known.filter(|known| known.method.facts == facts) {
            // Two collections can unload the class, then another in its place, and make room for
            // the first to be loaded again.
            Some(known) => {
                let passed = self.unloading.collections().wrapping_sub(known.collections);
                if passed > 1 && !known.method.is_permanent {
                    known.method.since.update(|it| it.max(self.unloading.since));
                }
                known.method.clone()
            }
            None => {
                // The estimate allows for a cached site for each line.
                self.weight += 512 + facts.name.len() + 64 * facts.lines.len();
                Rc::new(Method {
                    is_permanent: self.loaders.is_permanent(vm, facts.class),
                    facts,
                    since: self.unloading.since.into(),
                    until: Cell::default(),
                    sites: RefCell::default(),
                })
            }
        };
        method.until.set(read);
        let cached = CachedMethod {
            method: method.clone(),
            read,
            stamp,
            collections,
        };
        self.known.insert(address, cached);
        Some(method)
    }
}

impl Method {
    /// Whether this method ran in an interpreted frame that was copied at `time`, and that points to
    /// its address and to `pool_cache`.
    ///
    /// A permanent class may have been loaded later, where an unloaded class was. But it would not
    /// have both the method and the cache at the other's addresses.
    pub fn ran_in(&self, time: Nanos, pool_cache: Option<u64>) -> bool {
        let was_loaded = self.since.get() <= time;
        match self.is_permanent {
            true => was_loaded || pool_cache == Some(self.facts.pool_cache),
            false => was_loaded && time <= self.until.get(),
        }
    }

    /// The index of the bytecode at `address`, if it is inside this method.
    pub fn index_of(&self, address: u64) -> Option<u32> {
        let code = &self.facts.code;
        let is_native = code.is_empty() && (address == 0 || address == code.start);
        (is_native || code.contains(&address)).then(|| address.saturating_sub(code.start) as u32)
    }

    fn line(&self, bytecode: Option<u32>) -> Option<u32> {
        let (lines, bytecode) = (&self.facts.lines, bytecode?);
        let before = lines.iter().filter(|line| line.0 <= bytecode);
        let exact = before.clone().find(|line| line.0 == bytecode);
        Some(exact.or(before.max_by_key(|line| line.0))?.1)
    }

    pub fn frame(&self, bytecode: Option<u32>) -> Frame {
        let MethodFacts { name, file, .. } = &self.facts;
        let (name, file) = (name.clone(), file.clone());
        Frame {
            first_line: self.line(Some(0)),
            ..Frame::of_language(Language::Java, name, file, self.line(bytecode))
        }
    }

    /// The site for this method at a bytecode, with no inlined frames.
    pub fn site(&self, bytecode: Option<u32>) -> Rc<Site> {
        let new = || Site::new(vec![self.frame(bytecode)], UnwindRule::Unknown);
        self.sites
            .borrow_mut()
            .entry(self.line(bytecode))
            .or_insert_with(new)
            .clone()
    }
}

impl MethodFacts {
    fn read(vm: Vm, address: u64) -> Option<Self> {
        let (memory, at) = (vm.memory, &vm.layout.method);
        let start = memory.word(address, at.const_method)?;
        let method = memory.fields(start, at.size)?;
        let pool_address = method.word(at.pool)?;
        let pool = memory.fields(pool_address, at.pool_size)?;
        let constant = |index: u16| {
            symbol(
                vm,
                memory.word(pool_address, at.pool_size + 8 * usize::from(index))?,
            )
        };
        let holder = pool.word(at.pool_holder)?;
        let class = symbol(vm, memory.word(holder, at.class_name)?)?;
        // A hidden class, such as a lambda's, has its address in its name.
        let class = class.replace('/', ".").replace("+0x", "/0x");
        let name = format!("{class}.{}", constant(method.short(at.name_index)?)?);
        let file = pool.short(at.source_index).filter(|&index| index != 0);

        let code = start.checked_add(at.size as u64)?;
        let code = code..code.checked_add(method.short(at.code_size)?.into())?;
        let mut lines = Vec::new();
        if method.short(at.flags)? & HAS_LINES != 0 {
            let end = start.checked_add_signed(8 * method.int(at.words)?)?;
            let len = end.checked_sub(code.end)?.min(LINE_TABLE_LIMIT);
            lines = line_table(vm, &memory.up_to(code.end, len as usize))?;
        }
        Some(Self {
            name: name.into(),
            file: file.and_then(constant).map(Arc::from),
            code,
            lines,
            class: holder,
            pool_cache: pool.word(at.pool_cache)?,
        })
    }
}

fn symbol(vm: Vm, address: u64) -> Option<String> {
    let at = &vm.layout.method;
    let len = vm
        .memory
        .fields(address, at.symbol_body)?
        .short(at.symbol_length)?;
    let body = address.checked_add(at.symbol_body as u64)?;
    let text = vm.memory.fields(body, NAME_LIMIT.min(len.into()))?.0;
    // Java's modified UTF-8 has no zero bytes, so one means freed memory or a bad pointer.
    (len > 0 && !text.contains(&0)).then(|| String::from_utf8_lossy(&text).into())
}

/// Decodes a compressed line table. Each entry is a delta for the bytecode index and one for the
/// line, packed into one byte if both are small.
fn line_table(vm: Vm, bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    let mut stream = CompressedStream {
        bytes,
        excludes_zero: vm.layout.excludes_zero,
    };
    let (mut lines, mut last) = (Vec::new(), (0_u32, 0_u32));
    loop {
        let step = match stream.byte()? {
            0 => return Some(lines),
            0xff => (stream.difference()?, stream.difference()?),
            both => (u32::from(both >> 3), u32::from(both & 7)),
        };
        last = (last.0.wrapping_add(step.0), last.1.wrapping_add(step.1));
        lines.push(last);
    }
}
