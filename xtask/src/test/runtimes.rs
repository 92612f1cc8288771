//! Versions of language runtimes that Debian lacks, and the tests that run on them.

use crate::install;
use crate::shell::Run;
use anyhow::Result;
use std::process::Command;

/// For each runtime: the environment variable that gives the tests its `bin` folder, and its
/// conda-forge package.
const RUNTIMES: &[(&str, &str)] = &[
    ("RTRACE_TEST_GO", "go=1.26"),
    ("RTRACE_TEST_JDK_21", "openjdk=21"),
    ("RTRACE_TEST_JDK_25", "openjdk=25"),
];

/// Runs the tests in modules named `conda`.
pub fn test(mut cargo: Command) -> Result<()> {
    for (variable, package) in RUNTIMES {
        cargo.env(variable, install::conda_alone(package)?);
    }
    for major in [22, 24] {
        let folder = install::conda(&format!("nodejs={major}"))?;
        cargo.env(format!("RTRACE_TEST_NODE_{major}"), folder);
    }
    // The oldest and the newest release whose locks rtrace reads.
    let databases = [14, 18].map(|major| install::conda(&format!("postgresql={major}")));
    cargo.env(
        "RTRACE_TEST_POSTGRES",
        std::env::join_paths(databases.into_iter().collect::<Result<Vec<_>>>()?)?,
    );
    let pythons = (9..=14).map(|minor| install::conda(&format!("python=3.{minor}")));
    cargo.env(
        "RTRACE_TEST_PYTHONS",
        std::env::join_paths(pythons.collect::<Result<Vec<_>>>()?)?,
    );
    cargo
        .args(["--test", "e2e", "--", "--ignored", "::conda::"])
        .run()
}
