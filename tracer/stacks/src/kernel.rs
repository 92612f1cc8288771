//! The running kernel's functions and modules, from `/proc/kallsyms`.

use std::{
    io::{self, BufRead},
    ops::Range,
    rc::Rc,
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{
    elf::{rule::UnwindRule, symbols::SymbolTable},
    ranges::Ranges,
    site::Site,
};
use rtrace_model::{Frame, Module, Notice};

/// kallsyms has no sizes, so a function is assumed to end at the next symbol, if that is within
/// this many bytes.
const LONGEST_FUNCTION: u64 = 128 << 10;
/// The assumed maximum length of code that the kernel generates at run time, such as BPF programs.
/// That code is short, with gaps between functions.
const LONGEST_GENERATED: u64 = 4 << 10;
const SITES_LIMIT: usize = 1 << 15;

pub struct KernelSymbols {
    symbols: SymbolTable,
    core: Arc<Module>,
    modules: Ranges<Arc<Module>>,
    sites: FxHashMap<(u64, bool), Rc<Site>>,
}

impl KernelSymbols {
    pub fn running() -> Self {
        let read = rtrace_kernel::symbols::kallsyms().and_then(Self::parse);
        match read {
            Ok(kernel) if kernel.symbols.weight() > 0 => return kernel,
            Ok(_) => Notice::new(
                "no_kernel_symbols",
                "kernel frames have no names: kernel.kptr_restrict or kernel.perf_event_paranoid \
                 hides the addresses in /proc/kallsyms",
            )
            .remedy("CAP_SYSLOG, and kptr_restrict below 2")
            .raise(),
            Err(error) => Notice::new(
                "no_kernel_symbols",
                format!("kernel frames have no names: /proc/kallsyms: {error}"),
            )
            .raise(),
        }
        Self::nameless()
    }

    pub fn nameless() -> Self {
        Self {
            symbols: SymbolTable::default(),
            core: module("[kernel]"),
            modules: Ranges::default(),
            sites: FxHashMap::default(),
        }
    }

    pub fn parse(mut kallsyms: impl BufRead) -> io::Result<Self> {
        let mut text = Vec::new();
        kallsyms.read_to_end(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        let mut all: Vec<_> = text
            .lines()
            .filter_map(|line| {
                let mut words = line.split_ascii_whitespace();
                let start = u64::from_str_radix(words.next()?, 16)
                    .ok()
                    .filter(|&it| it != 0)?;
                let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
                Some((start, is_code, words.next()?, words.next()))
            })
            .collect();
        all.sort_by_key(|&(start, ..)| start);
        let mut kernel = Self::nameless();
        let mut modules = FxHashMap::default();
        for (index, &(start, is_code, name, owner)) in all.iter().enumerate() {
            if !is_code || matches!(name, "_etext" | "_einittext") {
                continue;
            }
            let next = all[index..]
                .iter()
                .map(|it| it.0)
                .find(|&next| next > start);
            let longest = if owner == Some("[bpf]") {
                LONGEST_GENERATED
            } else {
                LONGEST_FUNCTION
            };
            let end = match next {
                Some(next) if next - start <= longest => next,
                _ => start.saturating_add(LONGEST_GENERATED),
            };
            kernel.symbols.add(start..end, name.as_bytes());
            if let Some(owner) = owner {
                let module = modules.entry(owner).or_insert_with(|| module(owner));
                kernel.modules.insert(start..end, module.clone());
            }
        }
        kernel.symbols = kernel.symbols.sorted();
        Ok(kernel)
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.weight() == 0
    }

    /// Records a kernel module's address range, so that its frames have a module even without
    /// symbols.
    pub fn add_module(&mut self, code: Range<u64>, name: &str) {
        self.modules.insert(code, module(name));
    }

    pub fn site(&mut self, address: u64, returns: bool) -> Rc<Site> {
        if self.sites.len() >= SITES_LIMIT {
            self.sites.clear();
        }
        let site = self.sites.entry((address, returns)).or_insert_with(|| {
            let within = address.saturating_sub(returns.into());
            let (symbol, symbol_range) = self.symbols.find(within, None).unzip();
            let frame = Frame {
                symbol,
                symbol_range,
                module: Some(self.modules.get(within).unwrap_or(&self.core).clone()),
                offset: address,
                kernel: true,
                ..Frame::default()
            };
            Site::new(vec![frame], UnwindRule::Unknown)
        });
        site.clone()
    }
}

fn module(name: &str) -> Arc<Module> {
    Arc::new(Module::new(name.into(), Vec::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(kernel: &mut KernelSymbols, address: u64, returns: bool) -> String {
        let frame = &kernel.site(address, returns).frames[0];
        format!("{} {}", frame.label(), frame.module.as_ref().unwrap().name)
    }

    #[test]
    fn a_function_has_its_module_and_ends_at_the_next_symbol() {
        let kallsyms = "ffffffffc0001000 t nf_hook\t[nf_tables]\nffffffffc0001100 d counters\t[nf_tables]\n\
                        ffffffff81000000 T panic\nffffffff81000040 T schedule\nffffffff81000080 T _etext\n";
        let kernel = &mut KernelSymbols::parse(kallsyms.as_bytes()).unwrap();
        assert_eq!(
            label(kernel, 0xffff_ffff_c000_1010, false),
            "nf_hook [nf_tables]"
        );
        assert_eq!(
            label(kernel, 0xffff_ffff_8100_0040, false),
            "schedule [kernel]"
        );
        assert_eq!(label(kernel, 0xffff_ffff_8100_0040, true), "panic [kernel]");
        assert!(label(kernel, 0xffff_ffff_c000_1110, false).starts_with("[kernel]+0x"));
        assert!(label(kernel, 0xffff_ffff_8100_0090, false).starts_with("[kernel]+0x"));
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let kernel = &mut KernelSymbols::parse(&b"0000000000000000 T panic\n"[..]).unwrap();
        assert_eq!(label(kernel, 0x10, false), "[kernel]+0x10 [kernel]");
    }
}
