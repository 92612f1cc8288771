//! A program computes the same with probes all over libc, libm and libcrypto.

use std::collections::BTreeSet;

use crate::harness::*;

/// tests/programs/digests.c prints how often it called each of these. A function with several names
/// is shown under one, so none of these has a name that sorts before it.
const COUNTED: [&str; 3] = ["lldiv", "cbrt", "EVP_EncodeBlock"];

struct Workload {
    command: Vec<String>,
    alone: Finished,
}

impl Workload {
    fn new(arguments: &[&str]) -> Self {
        let mut words = vec![program("digests")];
        words.extend(arguments.iter().map(ToString::to_string));
        let alone = Process::start(command(&[&words[0]]).args(arguments)).finish();
        Self {
            command: words,
            alone: alone.succeeded(),
        }
    }

    fn path(&self, library: &str) -> &str {
        let mut paths = self
            .alone
            .stdout
            .lines()
            .filter_map(|line| line.split_once(':'));
        paths.find(|it| it.0 == library).unwrap().1
    }

    /// Returns the names of the functions whose calls were seen.
    fn assert_unchanged(&self, patterns: impl Iterator<Item = String>) -> BTreeSet<String> {
        // A library that is preloaded has its probes before its first call.
        let mut options = format!("-c --no-syscalls -E LD_PRELOAD={}", self.path("libcrypto"));
        options.extend(patterns.map(|it| format!(" --func {it}")));
        let command = Vec::from_iter(self.command.iter().map(String::as_str));
        let trace = Live::start(&options, &command).finish();
        assert_eq!(trace.run.status, 0, "{:?}", trace.run);
        assert_eq!(trace.run.stdout, self.alone.stdout, "{options}");
        let rows = trace
            .of("summary")
            .into_iter()
            .filter(|row| row["kind"] == "function");
        let name = |row: &serde_json::Value| {
            let name = row["name"].as_str().unwrap();
            if COUNTED.contains(&name) {
                assert_eq!(row["calls"], self.alone.fact(name), "{row}");
            }
            name.to_owned()
        };
        rows.map(name).collect()
    }
}

/// The kernel is slow to take probes out, so this has few. Names that begin with `__` are versions
/// of IFUNCs, which only debug symbols name.
#[test]
fn results_are_the_same_under_probes_in_each_library() {
    let patterns = "libc:lldiv libc:realloc libc:qsort libc:snprintf libc:_setjmp libc:regexec libc:__memset_avx2_unaligned_erms \
        libm:cbrt libm:asinl libm:pow libm:erff libm:lround libm:__exp*_fma libm:__floor_* \
        libcrypto:EVP_EncodeBlock libcrypto:SHA256_Final libcrypto:AES_cbc_encrypt libcrypto:AES_set_encrypt_key libcrypto:BN_mod_exp";
    let seen = Workload::new(&[]).assert_unchanged(patterns.split(' ').map(Into::into));
    assert!(
        seen.len() >= 15 && COUNTED.iter().all(|it| seen.contains(*it)),
        "{seen:?}"
    );
}

mod sweep {
    use super::*;

    const BATCH: usize = 400;

    /// With a library's debug symbols, its inner functions are probed too.
    fn assert_all_are_harmless(library: &str, counted: &str) {
        // Most of the time goes on the kernel's waits as it takes probes out, which this shortens.
        if in_guest() {
            std::fs::write("/sys/kernel/rcu_expedited", "1").unwrap();
        }
        let workload = Workload::new(&["providers"]);
        let listed = run(&format!("list {}", workload.path(library)), &[]).succeeded();
        let rows = listed
            .stdout
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        let names = Vec::from_iter(
            rows.filter(|row| row.get(1) == Some(&"function"))
                .map(|row| row[0]),
        );
        let mut seen = BTreeSet::new();
        for batch in names.chunks(BATCH) {
            seen.append(
                &mut workload
                    .assert_unchanged(batch.iter().map(|name| format!("{library}:{name}"))),
            );
        }
        println!(
            "{library}: {} names probed, {} seen called",
            names.len(),
            seen.len()
        );
        assert!(seen.len() >= 40 && seen.contains(counted), "{seen:?}");
    }

    #[test]
    #[ignore = "takes minutes"]
    fn every_function_of_libc() {
        assert_all_are_harmless("libc", COUNTED[0]);
    }

    #[test]
    #[ignore = "takes minutes"]
    fn every_function_of_libm() {
        assert_all_are_harmless("libm", COUNTED[1]);
    }

    #[test]
    #[ignore = "takes minutes"]
    fn every_function_of_libcrypto() {
        assert_all_are_harmless("libcrypto", COUNTED[2]);
    }
}
