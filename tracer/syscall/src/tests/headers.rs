//! Checks the table's constants, sizes and offsets against the kernel's headers, for each ABI.
//!
//! Each fact becomes a static assertion for the C compiler. The installed headers may be older than
//! the table, so a name that they lack is skipped, but most names must be present.

use std::{collections::BTreeSet, fmt::Write, fs, path::Path, process::Command};

use crate::{
    lookup, numbers,
    table::{BODIES, SOCKET_BODIES},
    types::{Field, Pointee, Returns, Struct, Type},
};
use rtrace_model::{Abi, Constant, Notation};

const KERNEL_HEADERS: &str = "asm/stat.h asm/statfs.h asm/signal.h asm/siginfo.h asm/termbits.h asm/termios.h asm/ioctls.h
    asm/socket.h asm/sockios.h asm/poll.h asm/mman.h asm/ipcbuf.h asm/ptrace.h linux/aio_abi.h linux/audit.h linux/bpf.h
    linux/capability.h linux/cdrom.h linux/close_range.h linux/eventpoll.h linux/fadvise.h linux/falloc.h linux/fanotify.h
    linux/fcntl.h linux/fiemap.h linux/filter.h linux/fs.h linux/futex.h linux/hdreg.h linux/if.h linux/if_arp.h linux/if_ether.h
    linux/if_packet.h linux/if_tun.h linux/in.h linux/in6.h linux/inotify.h linux/io_uring.h linux/ioprio.h linux/ipc.h
    linux/ipv6.h linux/kcmp.h linux/kexec.h linux/keyctl.h linux/kvm.h linux/landlock.h linux/loop.h linux/magic.h
    linux/membarrier.h linux/memfd.h linux/mempolicy.h linux/mman.h linux/module.h linux/mount.h linux/msg.h linux/netlink.h
    linux/nsfs.h linux/openat2.h linux/perf_event.h linux/personality.h linux/prctl.h linux/ptrace.h linux/quota.h linux/random.h
    linux/reboot.h linux/resource.h linux/rseq.h linux/rtnetlink.h linux/sched.h linux/seccomp.h linux/securebits.h linux/sem.h
    linux/shm.h linux/signalfd.h linux/sock_diag.h linux/sockios.h linux/stat.h linux/tcp.h linux/time.h linux/timerfd.h
    linux/times.h linux/timex.h linux/tls.h linux/tty.h linux/udp.h linux/uio.h linux/userfaultfd.h linux/utime.h
    linux/utsname.h linux/vm_sockets.h linux/wait.h linux/xattr.h linux/blkpg.h linux/blktrace_api.h
    linux/blkzoned.h linux/fib_rules.h linux/fscrypt.h linux/fsverity.h linux/gen_stats.h linux/if_addr.h linux/if_bridge.h linux/if_link.h
    linux/ip.h linux/kd.h linux/lwtunnel.h linux/neighbour.h linux/net_namespace.h linux/netconf.h linux/pkt_sched.h linux/rtc.h
    linux/serial.h linux/snmp.h linux/vt.h linux/if_addrlabel.h linux/inet_diag.h linux/nexthop.h linux/unix_diag.h";

/// A stand-in for the C library's headers, with only what the kernel's headers need from them.
const LIBC: &str = "#pragma once\n#include <linux/types.h>\ntypedef __SIZE_TYPE__ size_t;\ntypedef unsigned short sa_family_t;\n\
    struct sockaddr { unsigned short sa_family; char sa_data[14]; };\n";

/// The prefixes of constants whose values in the headers differ from those passed to a syscall.
const OTHERWISE: [&str; 3] = ["Q_", "SIG_", "RLIM"];

struct Facts {
    abi: Abi,
    constants: BTreeSet<String>,
    layouts: BTreeSet<String>,
}

impl Facts {
    fn of(abi: Abi) -> Self {
        let mut facts = Self {
            abi,
            constants: BTreeSet::new(),
            layouts: BTreeSet::new(),
        };
        for (number, _) in numbers(abi) {
            let row = lookup(abi, number).unwrap();
            facts.fields(row.args);
            facts.returns(row.returns);
        }
        for (_, fixed, attributes) in &BODIES {
            facts.fields(&[*fixed, *attributes]);
        }
        SOCKET_BODIES
            .iter()
            .for_each(|(_, fields)| facts.fields(fields));

        facts
    }

    fn constants(&mut self, constants: &[Constant]) {
        for Constant { name, value, .. } in constants {
            // An ioctl's number includes the size of its argument, which may differ on i386.
            let sized = self.abi == Abi::I386 && value >> 16 & 0x3fff >= 8 && value >> 30 != 0;
            if !OTHERWISE.iter().any(|prefix| name.starts_with(prefix)) && !sized {
                self.constants
                    .insert(format!("(unsigned)({name}) == {}u", *value as u32));
            }
        }
    }

    fn returns(&mut self, returns: Returns) {
        match returns {
            Returns::Flags(flags) | Returns::Members(flags) | Returns::Labelled(_, flags) => {
                self.constants(flags.constants)
            }
            Returns::Choice(choices) => self.constants(choices.constants),
            Returns::Remarked(custom) => custom.yields.iter().for_each(|field| self.ty(&field.ty)),
            _ => {}
        }
    }

    fn fields(&mut self, fields: &[Field]) {
        fields.iter().for_each(|field| self.ty(&field.ty));
    }

    fn ty(&mut self, ty: &Type) {
        use Notation::*;
        match *ty.on(self.abi) {
            Type::Number(_, Flags(flags)) => self.constants(flags.constants),
            Type::Number(
                _,
                Choice(set) | Special(set) | NetworkChoice(set) | Ioctl(set) | Remarked(set),
            ) => self.constants(set.constants),
            Type::Number(width, Explained(&notation)) => self.ty(&Type::Number(width, notation)),
            Type::Number(width, Packed(parts)) => parts
                .iter()
                .for_each(|part| self.ty(&Type::Number(width, part.notation))),
            Type::Inline(ty, _) | Type::Shown(ty, _) => self.ty(ty),
            Type::Pointer(
                _,
                Pointee::One(ty)
                | Pointee::Sized(ty, _)
                | Pointee::Growing(ty, ..)
                | Pointee::Array(ty, _),
            ) => self.ty(ty),
            Type::Struct(structure) => self.structure(structure),
            Type::Custom(custom) => custom.yields.iter().for_each(|field| self.ty(&field.ty)),
            Type::Switch(switch) => {
                self.fields(switch.otherwise);
                for case in switch.cases {
                    self.fields(case.fields);
                    case.returns
                        .into_iter()
                        .for_each(|returns| self.returns(returns));
                }
            }
            _ => {}
        }
    }

    fn structure(
        &mut self,
        Struct {
            tag, fields, size, ..
        }: &Struct,
    ) {
        self.fields(fields);
        if tag.is_empty() {
            return;
        }
        let relation = match *tag {
            // The table leaves out the reserved space at the end.
            "statx" => ">=",
            // The structure is larger in kernels newer than the headers, and the program passes its
            // size.
            "rseq" => "<=",
            _ => "==",
        };
        self.layouts.insert(format!(
            "sizeof(struct {tag}) {relation} {}",
            size[self.abi as usize]
        ));
        for field in fields.iter().filter(|field| !field.name.key.is_empty()) {
            let (key, offset) = (field.name.key, field.offset_on(self.abi));
            self.layouts.insert(format!(
                "__builtin_offsetof(struct {tag}, {key}) == {offset}"
            ));
            self.layouts.insert(format!(
                "sizeof(((struct {tag} *)0)->{key}) >= {}",
                field.ty.size(self.abi)
            ));
        }
    }
}

/// Returns the facts that are false, and the facts about names that the headers lack.
fn compile(abi: Abi, facts: &BTreeSet<String>) -> (Vec<&str>, Vec<&str>) {
    let (package, flags): (_, &[_]) = match abi {
        Abi::X86_64 => ("/usr/x86_64-linux-gnu/include", &[]),
        Abi::I386 => ("/usr/x86_64-linux-gnu/include", &["-m32"]),
        Abi::Aarch64 => (
            "/usr/aarch64-linux-gnu/include",
            &["-U__x86_64__", "-D__aarch64__"],
        ),
    };
    assert!(
        Path::new(package).join("linux").exists(),
        "install linux-libc-dev-amd64-cross and linux-libc-dev-arm64-cross"
    );
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("sys")).unwrap();
    fs::write(folder.path().join("libc.h"), LIBC).unwrap();
    for header in [
        "sys/socket.h",
        "sys/types.h",
        "stddef.h",
        "stdint.h",
        "stdlib.h",
        "unistd.h",
    ] {
        fs::write(folder.path().join(header), "#include <libc.h>\n").unwrap();
    }
    let mut source = String::from("#include <libc.h>\n");
    KERNEL_HEADERS
        .split_whitespace()
        .for_each(|header| writeln!(source, "#include <{header}>").unwrap());
    source.push_str("#line 1 \"fact\"\n");
    facts
        .iter()
        .for_each(|fact| writeln!(source, "_Static_assert({fact}, \"\");").unwrap());
    fs::write(folder.path().join("facts.c"), source).unwrap();

    let mut compiler = Command::new("gcc");
    compiler.args([
        "-fsyntax-only",
        "-nostdinc",
        "-fno-diagnostics-show-caret",
        "-ftrack-macro-expansion=0",
        "-I.",
        "-I",
        package,
    ]);
    let output = compiler
        .args(flags)
        .arg("facts.c")
        .env("LC_ALL", "C")
        .current_dir(&folder)
        .output()
        .unwrap();
    let (errors, facts) = (
        String::from_utf8_lossy(&output.stderr),
        Vec::from_iter(facts),
    );
    let (mut wrong, mut unknown) = (Vec::new(), Vec::new());
    for error in errors.lines().filter(|line| line.contains("error:")) {
        let line = error
            .strip_prefix("fact:")
            .and_then(|rest| rest.split(':').next()?.parse::<usize>().ok());
        let fact = facts[line.unwrap_or_else(|| panic!("the headers do not compile: {error}")) - 1]
            .as_str();
        if error.contains("static assertion failed") {
            wrong.push(fact)
        } else {
            unknown.push(fact)
        }
    }
    unknown.dedup();
    (wrong, unknown)
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs a compiler for x86")]
fn constants_have_the_values_of_the_kernels_headers() {
    for abi in Abi::ALL {
        let facts = Facts::of(abi).constants;
        let (wrong, unknown) = compile(abi, &facts);
        assert_eq!(wrong, [""; 0], "{abi:?}");
        assert!(
            unknown.len() * 4 < facts.len(),
            "{abi:?}: the headers lack {} of {} names: {unknown:?}",
            unknown.len(),
            facts.len()
        );
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs a compiler for x86")]
fn structures_have_the_sizes_and_offsets_of_the_kernels_headers() {
    for abi in Abi::ALL {
        let facts = Facts::of(abi).layouts;
        let (wrong, unknown) = compile(abi, &facts);
        assert_eq!(wrong, [""; 0], "{abi:?}");
        assert!(
            unknown.len() * 8 < facts.len(),
            "{abi:?}: the headers lack {} of {} names: {unknown:?}",
            unknown.len(),
            facts.len()
        );
    }
}
