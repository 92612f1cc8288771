//! Whether interrupted machine code had set up its frame. V8's code has no unwind tables, and many
//! of its routines run without a frame, so this follows the instructions that would run next.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind, Register};

/// The most instructions that are decoded to find one state.
const STEPS_LIMIT: usize = 400;
/// How many bytes of code are asked for at a time.
pub const WINDOW: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameState {
    /// The frame pointer points to the code's own frame.
    Framed,
    /// The frame pointer is the caller's, and the return address is this far above the stack pointer.
    Frameless(u64),
    /// The code will return without leaving a frame, but the return address is not in a known place.
    Unknown,
}

/// The state before the instruction at `start`. `code` gives the bytes from an address on. V8's
/// routines have tail calls, and compiled JavaScript has none.
pub fn frame_state(
    start: u64,
    has_tail_calls: bool,
    code: &dyn Fn(u64) -> Option<Vec<u8>>,
) -> FrameState {
    let frameless = |above: i64| {
        above
            .try_into()
            .map_or(FrameState::Unknown, FrameState::Frameless)
    };
    // Each path has its address, and how far the stack pointer has risen on the way there.
    let (mut paths, mut seen) = (vec![(start, 0_i64)], Vec::new());
    // Code that is far from any prologue or epilogue is in the middle of a function.
    let (mut fallback, mut steps) = (FrameState::Framed, 0);
    while let Some((address, mut risen)) = paths.pop() {
        if seen.contains(&address) {
            continue;
        }
        seen.push(address);
        let bytes = code(address).unwrap_or_default();
        let mut decoder = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE);
        loop {
            let (next, it) = (decoder.ip(), decoder.decode());
            steps += 1;
            if steps > STEPS_LIMIT {
                return fallback;
            }
            if it.is_invalid() {
                // The window may end in the middle of an instruction.
                paths.push((next, risen));
                break;
            }
            match (it.code(), registers(&it)) {
                (Code::Push_r64, [Register::RBP, _]) => return frameless(risen),
                (_, [Register::RBP, Register::RSP]) => return frameless(risen + 8),
                (Code::Leaveq, _) | (_, [Register::RSP, Register::RBP]) => {
                    return FrameState::Framed;
                }
                // The stack pointer is at the saved frame pointer, which is restored next.
                (Code::Pop_r64, [Register::RBP, _]) => return FrameState::Framed,
                // A tail call restores the caller's frame pointer in this way.
                (Code::Mov_r64_rm64, [Register::RBP, _]) if it.memory_base() == Register::RBP => {
                    return FrameState::Framed;
                }
                _ => {}
            }
            match it.flow_control() {
                FlowControl::Return => return frameless(risen),
                FlowControl::Call | FlowControl::IndirectCall => return FrameState::Framed,
                FlowControl::ConditionalBranch => paths.push((it.near_branch64(), risen)),
                FlowControl::UnconditionalBranch => {
                    paths.push((it.near_branch64(), risen));
                    break;
                }
                // This is a tail call, unless another path shows that it is a `switch`.
                FlowControl::IndirectBranch if has_tail_calls => {
                    fallback = frameless(risen);
                    break;
                }
                FlowControl::Next => risen = risen.saturating_add(rise(&it)).min(1 << 40),
                _ => break,
            }
        }
    }
    fallback
}

/// Whether running this code from its start can reach its end without a jump that is always taken.
pub fn runs_through(code: &[u8]) -> bool {
    use FlowControl::{IndirectBranch, Interrupt, Return, UnconditionalBranch};
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    !instructions.any(|it| {
        matches!(
            it.flow_control(),
            IndirectBranch | Interrupt | Return | UnconditionalBranch
        )
    })
}

/// The first two operands, where they are registers.
fn registers(it: &Instruction) -> [Register; 2] {
    let is_comparison = matches!(it.code(), Code::Cmp_r64_rm64 | Code::Cmp_rm64_r64);
    [0, 1].map(|index| match it.op_kind(index) {
        OpKind::Register if !is_comparison => it.op_register(index),
        _ => Register::None,
    })
}

/// What an instruction adds to the stack pointer.
fn rise(it: &Instruction) -> i64 {
    match (it.code(), registers(it)[0]) {
        (Code::Add_rm64_imm8 | Code::Add_rm64_imm32, Register::RSP) => it.immediate(1) as i64,
        (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, Register::RSP) => -(it.immediate(1) as i64),
        // The stack pointer is set to a value that is not known, as when arguments are dropped.
        (Code::Lea_r64_m | Code::Mov_r64_rm64 | Code::Add_r64_rm64, Register::RSP) => -(1 << 32),
        _ => it.stack_pointer_increment().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::{FrameState::*, *};

    fn state(code: &[u8], at: u64) -> FrameState {
        frame_state(at, true, &|at| Some(code.get(at as usize..)?.into()))
    }

    #[test]
    fn a_function_has_its_frame_between_its_prologue_and_its_epilogue() {
        // push rbp; mov rbp,rsp; push rsi; mov rsp,rbp; pop rbp; ret
        let code = [0x55, 0x48, 0x89, 0xe5, 0x56, 0x48, 0x8b, 0xe5, 0x5d, 0xc3];
        let states = [0, 1, 4, 5, 8, 9].map(|at| state(&code, at));
        let expected = [
            Frameless(0),
            Frameless(8),
            Framed,
            Framed,
            Framed,
            Frameless(0),
        ];
        assert_eq!(states, expected);
    }

    #[test]
    fn an_indirect_jump_is_a_tail_call_unless_another_path_has_a_frame() {
        // pop rcx; jmp rax
        assert_eq!(state(&[0x59, 0xff, 0xe0], 0), Frameless(8));
        // mov rbp,[rbp]; jmp rax
        assert_eq!(state(&[0x48, 0x8b, 0x6d, 0, 0xff, 0xe0], 0), Framed);
        // jae +2; jmp rax; call rbx
        assert_eq!(state(&[0x73, 2, 0xff, 0xe0, 0xff, 0xd3], 0), Framed);
    }

    #[test]
    fn an_endless_loop_is_in_a_frame() {
        assert_eq!(state(&[0xeb, 0xfe], 0), Framed);
    }

    #[test]
    fn a_return_address_that_was_taken_off_the_stack_is_not_looked_for() {
        // push rcx; ret
        assert_eq!(state(&[0x51, 0xc3], 0), Unknown);
    }
}
