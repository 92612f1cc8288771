//! Tests every row with random registers, memory and records.

use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};
use serde_json::Value;

use super::tracee::{BASE, FakeTracee};
use crate::{
    plan::plans_for,
    shape,
    shape::Shape,
    types::{Field, Len, Type},
    *,
};
use rtrace_format::value::{escape::Hex, json, text};
use rtrace_model::{Abi, Descriptors, Detail, FdSet, limits};

const MEMORY: u64 = 2 << 10;

/// A valid pointer, a small number, or random bits. Random bits alone would never pass a decoder's
/// first check.
fn plausible(rng: &mut TestRng) -> u64 {
    match rng.random_range(0..16) {
        0..=5 => BASE + 8 * rng.random_range(0..MEMORY / 16),
        6..=9 => rng.random_range(0..4),
        10..=12 => rng.random_range(0..64),
        13 => rng.random_range(0..32_u64) << 32 | rng.random_range(0..4_u64),
        14 => u64::MAX - rng.random_range(0..200_u64),
        _ => rng.random(),
    }
}

/// Sets each argument that is a switch's selector to the value of one of its cases.
fn choose_cases(rng: &mut TestRng, fields: &[Field], args: &mut [u64; 6]) {
    for field in fields {
        if let Type::Switch(switch) = field.ty
            && let (Len::Int(register), Some(case)) = (
                switch.on,
                switch.cases.get(rng.random_range(0..=switch.cases.len())),
            )
        {
            args[usize::from(register)] =
                case.values[rng.random_range(0..case.values.len())].into();
            choose_cases(rng, case.fields, args);
        }
    }
}

fn conforms(value: &Value, shape: &Shape) -> bool {
    match (value, shape) {
        (Value::Null, _) | (Value::String(_), Shape::String) => true,
        (Value::Number(number), Shape::Integer) => number.is_i64(),
        (Value::Array(elements), Shape::Array(shape)) => {
            elements.iter().all(|element| conforms(element, shape))
        }
        (Value::Object(members), Shape::Object(shapes)) => members
            .iter()
            .all(|(key, member)| shapes.get(key).is_some_and(|shape| conforms(member, shape))),
        _ => false,
    }
}

/// Renders a syscall as text and as JSON, checks what must hold for every syscall, and returns the
/// JSON.
fn check(decoder: &mut Decoder, shape: &Shape, raw: &RawCall) -> Value {
    let detail = decoder.detail().clone();
    let (call, mut out) = (decoder.call(raw), Vec::new());
    let style = text::TextStyle {
        hex: Hex::Never,
        color: false,
        descriptors: detail.descriptors,
        ..Default::default()
    };
    text::call(&mut out, &call, style);
    text::result(&mut out, &call, style);
    let line = String::from_utf8(out).unwrap();
    assert!(
        line.chars()
            .all(|character| matches!(character, ' '..='~' | '…')),
        "{line}"
    );
    text::dumps(&mut Vec::new(), &call);

    let mut out = b"{".to_vec();
    json::JsonValues::new(&detail, detail.descriptors).call(&mut out, &call);
    out.push(b'}');
    let written = String::from_utf8(out).unwrap();
    assert!(
        detail.string_limit > limits::DEFAULT_STRING || written.len() <= json::ROOM + 2,
        "{written}"
    );
    let parsed: Value =
        serde_json::from_str(&written).unwrap_or_else(|error| panic!("{error}: {written}"));
    assert!(conforms(&parsed["args"], shape), "{written}");
    // A duplicate key would be lost in parsing, so the counts would differ.
    assert_eq!(
        parsed.to_string().matches("\":").count(),
        written.matches("\":").count(),
        "{written}"
    );
    parsed
}

fn details() -> [Detail; 3] {
    let all = FdSet {
        listed: Vec::new(),
        inverted: true,
    };
    [
        Detail::default(),
        Detail {
            string_limit: 0,
            ..Detail::default()
        },
        Detail {
            verbose: true,
            descriptors: Descriptors::Endpoints,
            dump_reads: all.clone(),
            dump_writes: all,
            ..Detail::default()
        },
    ]
}

/// Runs `test` on what the plans capture from random syscalls, for each row of each ABI.
fn for_each_capture(
    seed: u8,
    mut test: impl FnMut(&mut TestRng, &mut Decoder, &Shape, RawCall, bool),
) {
    let (mut rng, shape) = (
        TestRng::from_seed(RngAlgorithm::XorShift, &[seed; 16]),
        shape::of_all_calls(),
    );
    for (detail, abi) in details()
        .into_iter()
        .flat_map(|detail| Abi::ALL.map(|abi| (detail.clone(), abi)))
    {
        let plans = plans_for(
            if abi == Abi::I386 { Abi::X86_64 } else { abi },
            &detail,
            &|_| true,
        );
        let word = |_| {
            plausible(&mut rng)
                .to_le_bytes()
                .into_iter()
                .take(abi.word())
        };
        let mut task = FakeTracee::new(
            (0..MEMORY as usize / abi.word())
                .flat_map(word)
                .collect::<Vec<_>>(),
        );
        let mut decoder = Decoder::new(detail);
        for (number, name) in numbers(abi) {
            let row = by_name(name).unwrap();
            let varied = row
                .args
                .iter()
                .any(|arg| matches!(arg.ty, Type::Switch(_) | Type::Custom(_)));
            for _ in 0..if varied || row.on_i386.is_some() {
                24
            } else {
                2
            } {
                let mut args = std::array::from_fn(|_| {
                    plausible(&mut rng) & u64::MAX >> (64 - 8 * abi.word())
                });
                choose_cases(&mut rng, row.args, &mut args);
                let result = [0, 1, 3, 48, -2, -516][rng.random_range(0..6)];
                let raw = RawCall {
                    pieces: &[],
                    ..task.call(&plans, abi, number, args, result)
                };
                let (args, result) = (raw.args, raw.result);
                let whole = !task.cold
                    && task.steps < rtrace_ebpf::plan::STEP_BUDGET
                    && task.pieces.len() < 1 << 20;
                test(
                    &mut rng,
                    &mut decoder,
                    &shape,
                    RawCall {
                        abi,
                        number,
                        args,
                        result,
                        pieces: &task.pieces,
                    },
                    whole,
                );
            }
        }
    }
}

#[test]
fn the_plan_captures_all_that_the_decoder_looks_for() {
    for_each_capture(1, |_, decoder, shape, raw, whole| {
        let line = check(decoder, shape, &raw);
        assert!(
            !whole || line["unreadable"].is_null(),
            "{:?} {:x?}: {line}",
            raw.abi,
            raw.args
        );
    });
}

#[test]
fn damaged_records_give_safe_text_and_json_of_the_declared_shape() {
    for_each_capture(2, |rng, decoder, shape, raw, _| {
        let mut pieces = raw.pieces.to_vec();
        for _ in 0..pieces.len().min(rng.random_range(0..40)) {
            let at = rng.random_range(0..pieces.len());
            pieces[at] = [0, 0xff, rng.random()][rng.random_range(0..3)];
        }
        if rng.random_ratio(1, 8) {
            pieces.truncate(rng.random_range(0..=pieces.len()));
        }
        let result = [
            raw.result,
            raw.result,
            None,
            Some(plausible(rng) as i64),
            Some(i64::MIN),
        ][rng.random_range(0..5)];
        check(
            decoder,
            shape,
            &RawCall {
                pieces: &pieces,
                result,
                ..raw
            },
        );
    });
}

#[test]
fn any_signal_has_json_of_the_declared_shape() {
    let (mut rng, shape) = (
        TestRng::from_seed(RngAlgorithm::XorShift, &[3; 16]),
        shape::of_signal(),
    );
    let mut decoder = Decoder::new(Detail::default());
    for _ in 0..2000 {
        let mut info: [u8; 48] = std::array::from_fn(|_| rng.random());
        info[..4].copy_from_slice(&rng.random_range(0..70_i32).to_le_bytes());
        info[8..12].copy_from_slice(&rng.random_range(-8..10_i32).to_le_bytes());
        let mut out = Vec::new();
        json::JsonValues::new(&Detail::default(), Descriptors::Off)
            .value(&mut out, decoder.signal(&info));
        assert!(
            conforms(&serde_json::from_slice(&out).unwrap(), &shape),
            "{}",
            String::from_utf8_lossy(&out)
        );
    }
}
