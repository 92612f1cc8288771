//! The field offsets that the frame walk needs, for each CPython version. x86-64 and arm64 agree.

use rtrace_ebpf::runtimes::python::{CODE_START, PythonLayout, WINDOW};

/// The offset of the first interpreter's pointer in `_PyRuntime`, and all the other offsets.
pub type RuntimeLayout = (u64, PythonLayout);

/// The layout of CPython 3.9 to 3.12, taken from their C headers, since they export no offsets.
pub fn of_version(minor: u16) -> Option<RuntimeLayout> {
    let early = PythonLayout {
        minor,
        interpreter_threads: 8,
        thread_next: 8,
        thread_id: 176,
        thread_frame: 24,
        frame_back: 24,
        frame_code: 32,
        frame_instruction: 104,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        code_first_line: 40,
        ascii_data: 48,
        unicode_data: 72,
        ..PythonLayout::default()
    };
    let later = PythonLayout {
        thread_frame: 0,
        thread_c_frame: 56,
        frame_instruction: 56,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        ..early
    };
    Some(match minor {
        9 => (32, early),
        10 => (
            32,
            PythonLayout {
                thread_c_frame: 48,
                c_frame_previous: 8,
                frame_instruction: 96,
                ..early
            },
        ),
        11 => (
            40,
            PythonLayout {
                interpreter_threads: 16,
                thread_id: 152,
                c_frame_current: 8,
                c_frame_previous: 16,
                frame_back: 48,
                frame_mark: 68,
                code_first_line: 72,
                code_bytecode: 184,
                ..later
            },
        ),
        12 => (
            40,
            PythonLayout {
                interpreter_threads: 72,
                thread_id: 136,
                frame_back: 8,
                frame_code: 0,
                frame_mark: 70,
                code_first_line: 68,
                code_bytecode: 192,
                ascii_data: 40,
                unicode_data: 56,
                ..later
            },
        ),
        _ => return None,
    })
}

/// Reads the layout from the `_Py_DebugOffsets` at the start of `_PyRuntime`. That struct's own
/// layout depends on the version.
pub fn of_description(minor: u16, bytes: &[u8]) -> Result<RuntimeLayout, &'static str> {
    const UNKNOWN: &str = "rtrace supports CPython 3.9 to 3.14";
    // The offsets of the sub-structs for threads, frames and code objects.
    let (thread, frame, code) = match minor {
        13 if bytes.starts_with(b"xdebugpy") => (152, 224, 272),
        14 if bytes.starts_with(b"xdebugpy") => (176, 248, 312),
        _ => return Err(UNKNOWN),
    };
    let at = |offset: usize| {
        let word = bytes
            .get(offset..)
            .and_then(<[u8]>::first_chunk)
            .ok_or(UNKNOWN)?;
        u16::try_from(u64::from_le_bytes(*word)).map_err(|_| UNKNOWN)
    };
    if at(16)? != 0 {
        return Err("it is a free-threaded build");
    }
    let layout = PythonLayout {
        minor,
        interpreter_next: at(64)?,
        interpreter_threads: at(72)?,
        thread_next: at(thread + 16)?,
        thread_frame: at(thread + 32)?,
        thread_id: at(thread + 40)?,
        frame_back: at(frame + 8)?,
        frame_code: at(frame + 16)?,
        frame_instruction: at(frame + 24)?,
        frame_mark: at(frame + 40)?,
        code_file: at(code + 8)?,
        code_name: at(code + 24)?,
        code_lines: at(code + 32)?,
        code_first_line: at(code + 40)?,
        code_bytecode: at(code + 72)?,
        ascii_data: 40,
        unicode_data: 56,
        ..PythonLayout::default()
    };
    let fits = |offset: u16| usize::from(offset) < 8 * WINDOW;
    let is_usual =
        fits(layout.frame_mark) && layout.code_lines.checked_sub(CODE_START).is_some_and(fits);
    is_usual
        .then_some((at(40)?.into(), layout))
        .ok_or("its objects have an unusual layout")
}
