//! The tools that the tests need on the host: how to detect each without a package manager, and
//! which tests to skip if it is missing.

use crate::shell;
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::process::Command;

pub struct Tool {
    /// The Debian packages that provide the tool, separated by spaces.
    pub packages: &'static str,
    /// A shell command that succeeds if the tool is installed.
    probe: &'static str,
    users: Users,
}

/// The tests that need a tool.
enum Users {
    /// The `host` tests of each end-to-end module that has one of these words in its code.
    OnHost(&'static [&'static str]),
    /// All tests of each end-to-end module that has one of these words. Guests have the tool too,
    /// so tests outside `host` may use it.
    Anywhere(&'static [&'static str]),
    /// The unit tests of this module.
    Module(&'static str),
}

const fn tool(packages: &'static str, probe: &'static str, users: Users) -> Tool {
    Tool {
        packages,
        probe,
        users,
    }
}

/// Rust cannot link without a C compiler and library, so they need no probe.
const COMPILER: [&str; 3] = ["gcc", "libc6-dev", "linux-libc-dev"];

#[rustfmt::skip]
const TOOLS: &[Tool] = &[
    tool("android-libboringssl", "test -e /usr/lib/*/android/libssl.so.0", Users::OnHost(&["boringssl_is_read"])),
    tool("crun", "command -v crun", Users::OnHost(&["crun"])),
    tool("curl", "command -v curl", Users::OnHost(&["curl"])),
    tool("debuginfod iproute2", "command -v debuginfod && command -v ip", Users::OnHost(&["DEBUGINFOD_URLS"])),
    tool("dwz", "command -v dwz", Users::OnHost(&["dwz"])),
    tool("g++", "command -v g++", Users::OnHost(&["g++"])),
    // Not gcc-multilib, which conflicts with cross compilers.
    tool("gcc-12-multilib", "test -f \"$(gcc -m32 -print-file-name=libc.a)\"", Users::Anywhere(&["compat", "stacked32"])),
    tool("gdb", "command -v gdb && command -v nm", Users::OnHost(&["gdb"])),
    tool("golang-go", "command -v go", Users::OnHost(&["GOCACHE", "GO_ENVIRONMENT", "Go"])),
    tool("gunicorn python3-redis", "command -v gunicorn && /usr/bin/python3 -c 'import redis'", Users::OnHost(&["gunicorn"])),
    tool("jq", "command -v jq", Users::OnHost(&["jq", "recipe"])),
    tool("libjemalloc2 libtcmalloc-minimal4", "gcc -shared -o /dev/null -l:libjemalloc.so.2 -l:libtcmalloc_minimal.so.4", Users::OnHost(&["libjemalloc"])),
    tool("less", "command -v less", Users::OnHost(&["less"])),
    tool(
        "linux-libc-dev-amd64-cross linux-libc-dev-arm64-cross",
        "test -d /usr/x86_64-linux-gnu/include && test -d /usr/aarch64-linux-gnu/include",
        Users::Module("tests::headers::"),
    ),
    tool("linux-perf", "perf --version", Users::OnHost(&["perf"])),
    tool("make", "command -v make", Users::OnHost(&["make"])),
    // The packages that end in -core have no system service.
    tool(
        "mariadb-server-core mariadb-client-core python3-pymysql sysbench",
        "test -x /usr/sbin/mariadbd && command -v mariadb && command -v sysbench && /usr/bin/python3 -c 'import pymysql'",
        Users::OnHost(&["mariadbd"]),
    ),
    tool("nghttp2-client", "command -v h2load", Users::OnHost(&["h2load"])),
    tool("nginx-light", "test -x /usr/sbin/nginx", Users::OnHost(&["Shop", "Site", "nginx"])),
    tool("nodejs", "command -v node", Users::OnHost(&["node"])),
    tool("openjdk-17-jdk-headless", "test -d /usr/lib/jvm/java-17-openjdk-*/include", Users::OnHost(&["jstack"])),
    tool("openssl", "command -v openssl", Users::OnHost(&["openssl"])),
    tool("perl-base", "command -v perl", Users::OnHost(&["perl"])),
    tool("postgresql-15 python3-psycopg2", "test -d /usr/lib/postgresql/15 && /usr/bin/python3 -c 'import psycopg2'", Users::OnHost(&["Shop"])),
    tool("python3", "test -x /usr/bin/python3", Users::OnHost(&["python3"])),
    tool("python3-grpcio", "/usr/bin/python3 -c 'import grpc'", Users::OnHost(&["grpc_calls"])),
    tool("python3-jsonschema", "/usr/bin/python3 -c 'import jsonschema'", Users::OnHost(&["jsonschema"])),
    tool("redis-server", "command -v redis-server && command -v redis-benchmark", Users::OnHost(&["redis-server"])),
    tool("runc", "command -v runc || test -x /usr/sbin/runc", Users::Anywhere(&["runc"])),
    tool("strace", "command -v strace", Users::OnHost(&["no_more_rows_than_strace"])),
    tool("systemd", "command -v systemd-analyze", Users::OnHost(&["systemd-analyze"])),
    tool("tmux", "command -v tmux", Users::OnHost(&["tmux", "Terminal"])),
    tool("util-linux", "command -v unshare && command -v setpriv", Users::Anywhere(&["unshare", "setpriv"])),
    tool("wget", "command -v wget", Users::OnHost(&["wget"])),
    tool("xz-utils", "command -v xz", Users::OnHost(&["xz"])),
];

/// The Debian packages that the tests need on the host. `vm/packages.rs` lists the guests'
/// packages.
pub fn packages() -> Vec<&'static str> {
    let listed = TOOLS.iter().flat_map(|tool| tool.packages.split(' '));
    listed.chain(COMPILER).collect()
}

pub fn missing() -> impl Iterator<Item = &'static Tool> {
    TOOLS.iter().filter(|tool| {
        let probe = Command::new("/bin/sh").args(["-c", tool.probe]).output();
        !probe.is_ok_and(|probe| probe.status.success())
    })
}

impl Tool {
    /// Name filters for the tests that need this tool. They are found by searching the source, so a
    /// new test needs no entry here. A test that the search misses is run, and fails.
    pub fn tests(&self, e2e: &Path) -> Result<Vec<String>> {
        let (words, within) = match self.users {
            Users::OnHost(words) => (words, "host::"),
            Users::Anywhere(words) => (words, ""),
            Users::Module(module) => return Ok(vec![module.to_owned()]),
        };
        let mut filters = Vec::new();
        for path in shell::entries(e2e)? {
            let module = path.file_stem().unwrap_or_default().to_string_lossy();
            if module != "harness" && mentions(&path, words)? {
                filters.push(format!("{module}::{within}"));
                if path.is_dir() && !within.is_empty() {
                    // A submodule's file can have a `host` module of its own.
                    let inner = self.tests(&path)?.into_iter();
                    filters.extend(inner.map(|filter| format!("{module}::{filter}")));
                }
            }
        }
        filters.dedup();
        Ok(filters)
    }
}

/// Whether the code in a file or folder has one of these words, other than in a comment.
fn mentions(path: &Path, words: &[&str]) -> Result<bool> {
    if path.is_dir() {
        let mut entries = shell::entries(path)?.into_iter();
        return entries.try_fold(false, |found, entry| Ok(found || mentions(&entry, words)?));
    }
    let source = fs::read(path)?;
    let source = String::from_utf8_lossy(&source);
    let code = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let mut all =
        code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-+.:".contains(c)));
    Ok(all.any(|word| words.contains(&word)))
}
