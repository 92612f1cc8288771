//! Whether a path goes on after a call.

use std::collections::BTreeSet;

use super::{MOST_SIDE_STEPS, Purpose, Walk};
use crate::sites::{
    code::Body,
    instruction::Instruction,
    values::{Value, Values},
};

/// How deep to look into calls, to see whether they return.
const MOST_NESTING: u8 = 3;
/// The functions of the C and C++ libraries that never return to their caller.
const NEVER_RETURN: &str = "abort exit _exit _Exit quick_exit thrd_exit pthread_exit err errx verr verrx \
    longjmp _longjmp siglongjmp __longjmp_chk __assert __assert_fail __assert_perror_fail \
    __stack_chk_fail __chk_fail __fortify_fail __libc_start_main __pthread_unwind_next \
    _Unwind_Resume __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid __cxa_pure_virtual \
    __cxa_call_unexpected __cxa_throw_bad_array_new_length std::terminate";

/// `name` is demangled. Only a stub's counts: a program may have an `err` of its own, and the code
/// of a function in the same file shows whether it returns.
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
        mut values: Values,
    ) {
        let machine = self.code.machine();
        // Assembly calls a label of its own to learn an address, such as that of data after the call.
        if let Some(label) = target.filter(|it| *it != body.range.start && body.range.contains(it))
        {
            let mut inside = values.clone();
            match (machine.link(), self.depth(&values)) {
                (Some(link), _) => inside.set(link, Value::Address(it.end())),
                (None, Some(depth)) => {
                    inside.set(machine.sp(), Value::Stack(depth.wrapping_sub(8)))
                }
                (None, None) => {}
            }
            self.uses.taken.extend(machine.link().map(|_| it.end()));
            self.jump(label, inside);
        }
        if target.is_none_or(|target| self.call_returns(target)) {
            values.forget(!machine.kept_by_calls(self.code.conventions));
            machine
                .link()
                .into_iter()
                .for_each(|link| values.set(link, Value::InnerLink));
            self.go_on(it, body, values);
        }
    }

    pub(super) fn is_fatal_stub(&self, address: u64) -> bool {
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
        let is_named = self.is_fatal_stub(target);
        if !is_named && nesting > MOST_NESTING {
            return true;
        }
        let walk = || {
            let is_affordable = code.facts.side_steps.get() <= MOST_SIDE_STEPS[1];
            let function = code
                .function_around(target)
                .filter(|_| is_affordable && !code.is_stub(target))?;
            Walk::from(
                code,
                function,
                target,
                Purpose::Return(nesting),
                BTreeSet::new(),
            )
        };
        let returns = !is_named && walk().is_none_or(|it| it.can_return || it.is_lost);
        code.facts.returns.borrow_mut().insert(target, returns);
        returns
    }
}
