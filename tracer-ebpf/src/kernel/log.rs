//! The programs' part of `--debug`.

/// Logs a line. The code for that is long, so it is in a function that the loader can leave out.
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
