use std::process::ExitCode;

use rtrace::commands;
use rtrace_model::failure;

fn main() -> ExitCode {
    match commands::parse(std::env::args_os().collect()).and_then(commands::run) {
        Ok(status) => ExitCode::from(status),
        Err(error) => failure::report(&error),
    }
}
