//! The flags of `rtrace serve`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use crate::commands::flags::{
    command::CommandFlags, symbols::LiveSymbolFlags, targets::TargetFlags,
};

const EXAMPLES: &str = "\
Serves profiles of any process over HTTP, as Go's net/http/pprof does.

  rtrace serve -p PID
  go tool pprof 'http://localhost:6060/debug/pprof/profile?seconds=10'";

#[derive(clap::Args, Debug)]
#[command(before_help = EXAMPLES, help_template = "{before-help}{usage-heading} {usage}\n\n{all-args}")]
pub struct ServeFlags {
    /// IP:PORT, or a port on loopback. Any address but loopback needs a token
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6060", value_parser = address)]
    pub listen: SocketAddr,
    /// A file with the token that clients must send, as a bearer token or as their password
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The longest profile that a client may ask for
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub max_seconds: u64,
    /// How many profiles may be taken at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub max_requests: u8,
    /// Samples a second, for CPU profiles [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..))]
    pub freq: Option<u64>,
    #[command(flatten)]
    pub symbols: LiveSymbolFlags,
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub launch: CommandFlags,
}

/// Unlike in Go, `:6060` is loopback: the world is never let in by leaving something out.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .strip_prefix("localhost:")
        .or(text.strip_prefix(':'))
        .unwrap_or(text);
    let on_loopback = port
        .parse()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| {
        text.parse()
            .map_err(|_| "it is no IP address and port; try: 127.0.0.1:6060")
    })
}
