//! The command that a subcommand runs, and the flags that set its user and environment.

use std::ffi::OsString;

use rtrace_kernel::launch::Launch;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Targets", about = None, long_about = None)]
pub struct CommandFlags {
    /// The command to run. With another target, such as -p or -a, the command is not observed:
    /// rtrace stops when it exits
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run the command as this user
    #[arg(short = 'u', long, requires = "command")]
    user: Option<String>,
    /// Set an environment variable for the command, or remove it if no value is given
    #[arg(short = 'E', long, value_name = "VAR[=VALUE]", requires = "command")]
    env: Vec<OsString>,
}

impl CommandFlags {
    pub fn settle(self) -> Option<Launch> {
        (!self.command.is_empty()).then(|| Launch {
            argv: self.command,
            user: self.user,
            env: self.env,
            ..Launch::default()
        })
    }
}
