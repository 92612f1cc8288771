//! Logging from the eBPF programs, which `--debug` shows.

/// Logs a line. Logging takes many instructions, so it is in a function that the loader can strip.
macro_rules! log {
    ($text:literal $(, $value:expr => $type:ty)?) => {{
        #[inline(never)]
        fn write_to_log(_value: ($($type,)?)) {
            aya_log_ebpf::debug!((), $text $(, { let value: $type = _value.0; value })?);
        }
        if $crate::kernel::settings::on(rtrace_ebpf::control::option::LOG) {
            write_to_log(($($value,)?));
        }
    }};
}
