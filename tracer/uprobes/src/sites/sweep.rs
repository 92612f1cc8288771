//! Checks the probe sites of every function in real libraries against objdump's disassembly.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Command,
};

use super::{choice::SiteRequirements, machine::Machine};
use crate::ProbedFile;

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6 /usr/lib/x86_64-linux-gnu/libm.so.6 \
    /usr/lib/x86_64-linux-gnu/libcrypto.so.3 /usr/lib/x86_64-linux-gnu/libstdc++.so.6 \
    /usr/aarch64-linux-gnu/lib/libc.so.6 /usr/aarch64-linux-gnu/lib/libm.so.6";

/// Each instruction's text, by its address.
fn disassemble(path: &str, machine: Machine) -> BTreeMap<u64, String> {
    let tool = match machine {
        Machine::X86 => "x86_64-linux-gnu-objdump",
        Machine::Arm64 => "aarch64-linux-gnu-objdump",
    };
    let output = Command::new(tool)
        .args(["-dz", "--no-show-raw-insn", path])
        .output()
        .unwrap();
    let parse = |line: &str| {
        let (address, text) = line.trim().split_once(":\t")?;
        Some((
            u64::from_str_radix(address, 16).ok()?,
            text.replace('\t', " "),
        ))
    };
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(parse)
        .collect()
}

fn mnemonic(text: &str) -> &str {
    let mut words = text.split_whitespace();
    words
        .find(|it| !["repz", "bnd"].contains(it))
        .unwrap_or_default()
}

/// Set `RTRACE_TEST_LIBRARIES` to check other files.
#[test]
#[ignore = "needs objdump and the libraries of both architectures"]
fn sites_are_objdumps_instructions_and_its_returns_are_found() {
    let paths = std::env::var("RTRACE_TEST_LIBRARIES").unwrap_or(LIBRARIES.into());
    let mut faults = Vec::new();
    for path in paths.split_whitespace() {
        let file = ProbedFile::at(Path::new(path)).expect(path);
        let code = file.code();
        let listing = disassemble(path, code.machine());
        let registers = [
            "rdi", "rsi", "rdx", "rcx", "r8", "r9", "x0", "x1", "x2", "x3", "x4", "x5",
        ];
        let needs = SiteRequirements {
            registers: &registers,
            exits: true,
        };
        let (mut seen, mut refused) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut slid, mut returns, mut unreached) = (0, 0, Vec::new());
        for (name, range, is_ifunc) in code.symbols.functions() {
            let name = String::from_utf8_lossy(name);
            if is_ifunc
                || ["@plt", ".cold"].iter().any(|it| name.contains(it))
                || !seen.insert(range.start)
            {
                continue;
            }
            let sites = match code.function_sites(range.clone(), needs) {
                Ok(sites) => sites,
                Err(hazard) => {
                    refused.entry(hazard).or_default().push(name);
                    continue;
                }
            };
            slid += usize::from(sites.entry != range.start);
            let at = |address| listing.get(&address).map_or("(bad)", |it| mnemonic(it));
            let entry = at(sites.entry);
            if entry.starts_with(['v', 'k', '(', '.'])
                || ["lock", "rep", "syscall", "svc", "ldxr", "ldaxr"].contains(&entry)
            {
                faults.push(format!("{path}: {name} is entered at {entry}"));
            }
            for (address, _) in sites
                .exits
                .iter()
                .filter(|it| !["ret", "jmp", "b", "br"].contains(&at(it.0)))
            {
                faults.push(format!("{path}: {name} has no exit at {address:x}"));
            }
            for (address, _) in listing.range(range).filter(|it| mnemonic(it.1) == "ret") {
                returns += 1;
                if sites.exits.iter().all(|it| it.0 != *address) {
                    unreached.push(format!("{name} at {address:x}"));
                }
            }
        }
        // Libraries have some dead code: labels that nothing uses, and returns after a call that
        // the compiler did not know to be fatal.
        if unreached.len() * 400 >= returns {
            faults.push(format!("{path}: too many returns are not reached"));
        }
        println!(
            "{path}: {} functions, {slid} entries slid, {returns} returns",
            seen.len()
        );
        println!(
            "  {} not reached: {}",
            unreached.len(),
            unreached.join(", ")
        );
        for (hazard, names) in refused {
            println!(
                "  {} refused, as {hazard}: {}",
                names.len(),
                names[..names.len().min(20)].join(" ")
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
