//! The names of signals. Real-time signals are numbered from the kernel's `SIGRTMIN`, which is 32,
//! and not from the C library's.

macro_rules! signals {
    ($($name:ident)*; $($offset:literal)*) => {
        [$(concat!("SIG", stringify!($name)),)* $(concat!("SIGRT_", $offset),)*]
    };
}

const NAMES: [&str; 64] = signals!(
    HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS RTMIN;
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

/// The name, such as `SIGCHLD`, of a signal from 1 to 64.
pub fn signal_name(number: u32) -> Option<&'static str> {
    NAMES.get((number as usize).checked_sub(1)?).copied()
}

/// Looks up a signal by name, in upper or lower case, with or without the `SIG` prefix.
pub fn signal_number(name: &str) -> Option<u32> {
    let name = name.to_ascii_uppercase();
    let name = match name.strip_prefix("SIG").unwrap_or(&name) {
        "IOT" => "ABRT",
        "CLD" => "CHLD",
        "POLL" => "IO",
        "RTMAX" => "RT_32",
        name => name,
    };
    NAMES
        .iter()
        .position(|known| &known[3..] == name)
        .map(|index| index as u32 + 1)
}
