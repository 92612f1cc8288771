//! Handles a plain `cargo xtask run` itself, and passes any other command line to the xtask
//! package. Building that package would add a sixth to the time of a user's first command.

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::{env, io};
use xtask_entry::{QUICK_PROFILE, build_and_run, cargo, root};

fn main() -> ExitCode {
    let args = Vec::from_iter(env::args_os().skip(1));
    let error = match &args[..] {
        [task, dashes, rest @ ..] if task == "run" && dashes == "--" => {
            build_and_run(QUICK_PROFILE, rest)
        }
        _ => {
            let error = cargo()
                // Paths among the arguments are relative to the user's folder.
                .current_dir(".")
                .args(["run", "--quiet", "--package", "xtask", "--manifest-path"])
                .arg(root().join("Cargo.toml"))
                .arg("--")
                .args(args)
                .exec();
            io::Error::other(format!("cannot run cargo: {error}"))
        }
    };
    eprintln!("xtask: {error}");
    ExitCode::FAILURE
}
