//! Like arguments.c, for Rust, whose way of passing arguments is not specified.

use std::hint::black_box;

struct Item {
    id: u64,
    price: u64,
}

#[inline(never)]
fn case_slices_is_minus_9(name: &str, is_42: u32, list: &[u8], is_minus_9: i16) -> i16 {
    black_box((name, is_42, list));
    black_box(is_minus_9)
}

/// Formatting takes the addresses of the arguments.
#[inline(never)]
fn case_printed(is_1: bool, real: f64, is_7: u8, maybe: Option<u32>, is_minus_8: i64) -> String {
    format!("{is_1} {real} {is_7} {maybe:?} {is_minus_8}")
}

#[inline(never)]
fn case_changed_maybe_942(_maybe_3: u64, item: &Item, maybe_2: u64, is_40: u64) -> u64 {
    black_box(is_40 + maybe_2 + item.price)
}

#[inline(never)]
fn case_dropped_result_maybe_77(is_8: u32) -> u32 {
    black_box(is_8);
    is_8 * 9 + 5
}

#[inline(never)]
fn case_many_is_21(
    list: Vec<u8>,
    wide: u128,
    _: (),
    three: [u8; 3],
    is_1: u8,
    is_2: u16,
    is_3: u32,
    is_4: u64,
    is_5: usize,
    is_6: i8,
) -> u64 {
    black_box((list, wide, three));
    u64::from(is_1) + u64::from(is_2) + u64::from(is_3) + is_4 + is_5 as u64 + is_6 as u64
}

fn main() {
    use black_box as hidden;
    hidden(case_slices_is_minus_9(
        hidden("tea"),
        hidden(42),
        hidden(&[1, 2]),
        hidden(-9),
    ));
    hidden(case_printed(
        hidden(true),
        hidden(0.5),
        hidden(7),
        hidden(Some(901)),
        hidden(-8),
    ));
    let item = Item {
        id: 902,
        price: hidden(900),
    };
    hidden(case_changed_maybe_942(3, &item, 2, hidden(40)) + item.id);
    case_dropped_result_maybe_77(hidden(8));
    hidden(case_many_is_21(
        hidden(vec![1]),
        hidden(903),
        (),
        hidden([9; 3]),
        hidden(1),
        hidden(2),
        hidden(3),
        hidden(4),
        hidden(5),
        hidden(6),
    ));
}
