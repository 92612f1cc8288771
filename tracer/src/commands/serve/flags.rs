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
    /// Listen on IP:PORT, or on this port of the loopback address. Any address other than loopback
    /// needs --token-file
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6060", value_parser = address)]
    pub listen: SocketAddr,
    /// Require clients to send the token in this file, as a bearer token or as their password
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The longest profile that a client may request, in seconds
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub max_seconds: u64,
    /// The most profiles that may be taken at the same time
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub max_requests: u8,
    /// Take this many samples per second for CPU profiles [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u64).range(1..))]
    pub freq: Option<u64>,
    #[command(flatten)]
    pub symbols: LiveSymbolFlags,
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    pub launch: CommandFlags,
}

/// Parses `--listen`. Unlike in Go, `:6060` means loopback, so that omitting the address never
/// exposes the server to the network.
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
            .map_err(|_| "expected an IP address and port; try: 127.0.0.1:6060")
    })
}
