//! Macros that declare sets of constants, structures and switches.

/// Lists constants by name, from a module of `linux_raw_sys` or from `libc`. `NAME = 1` gives the
/// value of a constant that the module lacks. `NAME & MASK` declares one value of a field of
/// several bits.
macro_rules! constants {
    (libc: $($constants:tt)*) => { constants!([libc] $($constants)*) };
    ($module:ident $(:: $enum:ident)?: $($constants:tt)*) => { constants!([linux_raw_sys::$module $(::$enum)?] $($constants)*) };
    ([$($module:tt)*] $($name:ident $(& $mask:tt)? $(= $value:expr)?),* $(,)?) => {{
        #[allow(unused_imports)]
        use $($module)*::*;
        &[$(Constant {
            name: stringify!($name),
            value: constants!(@first $($value,)? $name) as u64,
            mask: constants!(@first $($mask,)? $($value,)? $name) as u64,
        }),*]
    }};
    (@first $first:expr $(, $others:expr)*) => { $first };
}

/// Declares a set of flags. The prefix, such as `"O_"`, is shown with any unknown bits.
macro_rules! flags {
    ($prefix:literal, $($constants:tt)*) => { flags!(Rest::Family($prefix), $($constants)*) };
    ($rest:expr, $($constants:tt)*) => { Flags { constants: constants!($($constants)*), rest: $rest } };
}

/// Declares a set of named values, of which a number holds one. The prefix is shown with any
/// unknown value.
macro_rules! choices {
    ($prefix:literal, $($constants:tt)*) => { choices!(Unknown::Family($prefix), $($constants)*) };
    ($unknown:expr, $($constants:tt)*) => {
        Choices { constants: constants!($($constants)*), unknown: $unknown }
    };
}

/// Declares a structure: its tag in C, then its members in memory order. To show them in another
/// order, add `;` and the keys of the members to show first.
macro_rules! structure {
    ($tag:literal: $($field:expr),* $(,)? $(; $order:expr)?) => {{
        static STRUCT: Struct = Struct::new($tag, &reorder(place([$($field),*]), constants!(@first $($order,)? &[])));
        Type::Struct(&STRUCT)
    }};
}

/// Declares fields that depend on a selector: `[values] => [fields]`, then `_ => [fields]`. With
/// `in SET`, the values are names of constants in that `choices!` set.
macro_rules! switch {
    (in $set:ident, $on:expr, $mask:expr; $([$($name:ident),* $(,)?] => $fields:tt $(-> $returns:expr)?,)* _ => $otherwise:tt $(,)?) => {
        switch!($on, $mask; $([$($set.value(stringify!($name))),*] => $fields $(-> $returns)?,)* _ => $otherwise)
    };
    ($on:expr, $mask:expr; $([$($value:expr),* $(,)?] => $fields:tt $(-> $returns:expr)?,)* _ => $otherwise:tt $(,)?) => {{
        static SWITCH: Switch = Switch {
            on: $on,
            mask: $mask,
            cases: &[$(Case {
                values: &[$($value as u32),*],
                fields: &$fields,
                returns: constants!(@first $(Some($returns),)? None),
            }),*],
            otherwise: &$otherwise,
        };
        field("", Type::Switch(&SWITCH))
    }};
}

/// Declares a structure whose members all have one type: `uint: major minor`.
macro_rules! uniform {
    ($tag:literal, $kind:path: $($key:ident)*) => { structure!($tag: $($kind(stringify!($key))),*) };
}

/// Declares a pointer to an array whose length is the member `$count`. Without `-v`, only the
/// address is shown.
macro_rules! verbose_array {
    ($element:ident, $count:literal) => {
        Custom {
            width: Some(ULong),
            plan: |compiler, frame| {
                if compiler.detail.verbose {
                    compiler.pointer(
                        Flow::Along,
                        Pointee::Array(&$element, Len::Member($count)),
                        frame,
                    );
                }
            },
            decode: |reader, field, scope| match reader.detail.verbose {
                true => reader.pointer(
                    field,
                    Flow::Along,
                    Pointee::Array(&$element, Len::Member($count)),
                    scope,
                ),
                false => reader.value(field, &ADDRESS, scope),
            },
            yields: &[],
        }
    };
}
