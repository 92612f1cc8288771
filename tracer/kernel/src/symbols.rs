//! The running kernel's symbols, modules and code, from `/proc`.

use std::{
    fs::{self, File},
    io::{self, BufReader},
};

/// `/proc/kallsyms`. Its addresses are all zero for a reader without the privilege to see them.
pub fn kallsyms() -> io::Result<BufReader<File>> {
    File::open("/proc/kallsyms").map(BufReader::new)
}

/// `/proc/modules`, which says where each module is loaded.
pub fn modules() -> io::Result<String> {
    fs::read_to_string("/proc/modules")
}

/// `/proc/kcore`: the kernel's memory as an ELF file. Only root may open it.
pub fn core() -> io::Result<File> {
    File::open("/proc/kcore")
}
