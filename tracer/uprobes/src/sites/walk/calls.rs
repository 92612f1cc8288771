//! Decides whether a call returns, so that the path continues after it.

use std::collections::BTreeSet;

use super::{MOST_UNPROBED_STEPS, Purpose, Walk};
use crate::sites::{
    code::Body,
    instruction::Instruction,
    values::{RegisterValue, RegisterValues},
};

/// How many levels of nested calls to analyse to learn whether a call returns.
const MOST_NESTING: u8 = 3;
/// The functions of the C and C++ libraries that never return to their caller.
const NEVER_RETURN: &str = "abort exit _exit _Exit quick_exit thrd_exit pthread_exit err errx verr verrx \
    longjmp _longjmp siglongjmp __longjmp_chk __assert __assert_fail __assert_perror_fail \
    __stack_chk_fail __chk_fail __fortify_fail __libc_start_main __pthread_unwind_next \
    _Unwind_Resume __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid __cxa_pure_virtual \
    __cxa_call_unexpected __cxa_throw_bad_array_new_length std::terminate";

/// Whether the demangled `name` is the PLT stub of a function that never returns. Only stubs count:
/// a program may define its own `err`, and a function in the same file can be analysed instead.
fn never_returns(name: &str) -> bool {
    name.strip_suffix("@plt").is_some_and(|name| {
        name.starts_with("std::__throw_") || NEVER_RETURN.split(' ').any(|it| it == name)
    })
}

impl Walk<'_> {
    pub(super) fn call(
        &mut self,
        it: &Instruction,
        body: &Body,
        target: Option<u64>,
        mut values: RegisterValues,
    ) {
        let machine = self.code.machine();
        // Assembly may call one of its own labels to get an address, such as that of data after the
        // call.
        if let Some(label) = target.filter(|it| *it != body.range.start && body.range.contains(it))
        {
            let mut inside = values.clone();
            match (machine.link(), self.depth(&values)) {
                (Some(link), _) => inside.set(link, RegisterValue::Address(it.end())),
                (None, Some(depth)) => {
                    inside.set(machine.sp(), RegisterValue::Stack(depth.wrapping_sub(8)))
                }
                (None, None) => {}
            }
            self.uses.taken.extend(machine.link().map(|_| it.end()));
            self.jump(label, inside);
        }
        if target.is_none_or(|target| self.call_returns(target)) {
            values.forget(!machine.callee_saved(self.code.conventions));
            machine
                .link()
                .into_iter()
                .for_each(|link| values.set(link, RegisterValue::InnerReturnAddress));
            self.fall_through(it, body, values);
        }
    }

    pub(super) fn is_noreturn_stub(&self, address: u64) -> bool {
        self.code
            .name_at(address)
            .is_some_and(|name| never_returns(&name))
    }

    /// `false` only if the callee is known never to return.
    fn call_returns(&self, target: u64) -> bool {
        let code = self.code;
        let nesting = match self.purpose {
            Purpose::Return(nesting) => nesting + 1,
            _ => 1,
        };
        // A runtime's scheduler can resume the caller of a function that has no `ret`.
        if let Some(known) = code.facts.returns.borrow().get(&target).copied().or(code
            .conventions
            .tasks
            .is_some()
            .then_some(true))
        {
            return known;
        }
        let is_named = self.is_noreturn_stub(target);
        if !is_named && nesting > MOST_NESTING {
            return true;
        }
        let walk = || {
            let is_affordable = code.facts.unprobed_steps.get() <= MOST_UNPROBED_STEPS[1];
            let function = code
                .function_around(target)
                .filter(|_| is_affordable && !code.is_plt_stub(target))?;
            Walk::from(
                code,
                function,
                target,
                Purpose::Return(nesting),
                BTreeSet::new(),
            )
        };
        let returns = !is_named && walk().is_none_or(|it| it.can_return || it.is_unreliable);
        code.facts.returns.borrow_mut().insert(target, returns);
        returns
    }
}
