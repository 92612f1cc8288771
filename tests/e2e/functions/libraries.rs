//! Probes throughout libc, libm and libcrypto do not change a program's results.

mod batches;
mod endings;
mod family;
mod names;

use std::collections::BTreeSet;

use crate::harness::*;

/// The functions whose calls tests/programs/digests.c counts. rtrace shows a function with aliases
/// under the name that sorts first, so these were chosen to have no earlier alias.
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

    /// Checks that probing `patterns` leaves the program's results unchanged. Returns the names of
    /// the functions whose calls were seen.
    fn assert_unchanged(&self, patterns: impl Iterator<Item = String>) -> BTreeSet<String> {
        // Preloading libcrypto gets its probes in place before the first call into it.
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

/// The kernel removes uprobes slowly, so this test sets only a few. The names that begin with `__`
/// are implementations of IFUNCs, and appear only in debug symbols.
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

    /// Probes every function of a library. If its debug symbols are installed, that includes its
    /// internal functions.
    fn assert_all_are_harmless(library: &str, counted: &str) {
        // Most of the time is spent in RCU grace periods as the kernel removes the uprobes. This
        // setting shortens them.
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
