//! The command that a subcommand runs, and the flags that say how.

use std::ffi::OsString;

use rtrace_kernel::launch::Launch;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Whom", about = None, long_about = None)]
pub struct CommandFlags {
    /// The command to run. Beside another target, it only times the run
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run the command as this user
    #[arg(short = 'u', long, requires = "command")]
    user: Option<String>,
    /// Set a variable for the command, or remove it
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
