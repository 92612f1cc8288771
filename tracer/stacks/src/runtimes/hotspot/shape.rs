//! How much of a compiled method's frame is set up at a given instruction. HotSpot's compilers emit
//! no unwind tables, but on x86-64 they use only a few forms of prologue and epilogue.

/// How many bytes of code are examined before the instruction. `AFTER` counts from the instruction
/// on.
pub const BEFORE: u64 = 64;
pub const AFTER: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameShape {
    /// Only the return address is on the stack.
    Bare,
    /// The return address and the caller's `rbp` are on the stack.
    Pushed,
    /// The whole frame is allocated, but `rbp` is not saved in it yet.
    Reserved,
    Whole,
}

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;

/// The shape at an instruction in the prologue. `before` is the code up to that instruction, and
/// `size` is the frame size including the return address.
pub fn in_prologue(before: &[u8], size: u64) -> FrameShape {
    // `sub rsp, N`, in its long and its short form.
    let [alone, after_push] = [8, 16].map(|less| (size as u32).wrapping_sub(less).to_le_bytes());
    let [reserves, long] = [alone, after_push].map(|it| [&[0x48, 0x81, 0xec], &it[..]].concat());
    let short = [0x48, 0x83, 0xec, after_push[0]];
    let has = |code: &[u8]| memchr::memmem::find(before, code).is_some();
    match before {
        _ if before.ends_with(&reserves) => FrameShape::Reserved,
        _ if has(&reserves) || has(&long) || has(&short) => FrameShape::Whole,
        // `mov rbp, rsp` may follow.
        [.., PUSH_RBP] | [.., PUSH_RBP, 0x48, 0x8b, 0xec] | [.., PUSH_RBP, 0x48, 0x89, 0xe5] => {
            FrameShape::Pushed
        }
        _ => FrameShape::Bare,
    }
}

/// The shape at an instruction after the prologue. `code` starts at that instruction.
pub fn in_body(code: &[u8]) -> FrameShape {
    match code {
        [POP_RBP, ..] => FrameShape::Pushed,
        // Between `pop rbp` and `ret` comes the safepoint poll: `cmp rsp, [r15 + N]`, then `ja`.
        [RET, ..] | [0x49, 0x3b, 0xa7 | 0x67, ..] | [0x0f, 0x87, _, _, _, _, RET, ..] => {
            FrameShape::Bare
        }
        _ => FrameShape::Whole,
    }
}

/// Whether this code ends with a call, either relative or through a register.
pub fn ends_in_call(before: &[u8]) -> bool {
    matches!(before, [.., 0xe8, _, _, _, _] | [.., 0xff, 0xd0..=0xd7])
}

/// Whether this code starts with a loop's safepoint poll: `test eax, [register]`.
pub fn is_poll(code: &[u8]) -> bool {
    matches!(
        code,
        [0x85, 0..=7 | 0x45, ..] | [0x41, 0x85, 0..=7 | 0x45, ..]
    )
}
