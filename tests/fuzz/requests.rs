//! Feeds arbitrary bytes to both directions of a connection, split at any point and with gaps.

#![no_main]

use std::{collections::HashMap, sync::Arc};

use rtrace_analysis::requests::{
    PairingStep, Stream,
    protocols::{Input, IoCall, dns},
};
use rtrace_model::{Nanos, RequestEnding, RequestName, RequestRole, Tid};

/// Separates the bytes of one syscall from the next. The byte after it describes the next syscall.
/// The value is one that no protocol gives a meaning.
const SEPARATOR: u8 = 0xf7;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut talk = Stream::default();
    for (time, call) in (0..).zip(bytes.split(|byte| *byte == SEPARATOR)) {
        let Some((&how, bytes)) = call.split_first() else {
            talk.lose_track();
            continue;
        };
        // Over TCP, a DNS message follows its length.
        for datagram in [bytes, bytes.get(2..).unwrap_or_default()] {
            if dns::Message::parse(datagram, how >> 3 != 0).is_some() {
                dns::label(datagram);
            }
        }
        let at = IoCall {
            began: Nanos(time << 28),
            ended: Nanos((time + 2) << 28),
            tid: Tid((how >> 2 & 1).into()),
            is_write: how & 2 != 0,
        };
        let inputs = [Input {
            bytes,
            missing: u64::from(how >> 3).pow(3),
        }];
        match how & 1 {
            0 => talk.request(at, &inputs),
            _ => talk.reply(at, &inputs),
        }
    }
    talk.end(IoCall::default(), RequestEnding::Unfinished);
    let (mut steps, socket) = (Vec::new(), Arc::from([]));
    talk.take_steps(1, Some((RequestRole::Server, &socket)), &mut steps);
    let mut open = HashMap::<u64, u32>::new();
    for (queue, step) in steps {
        if let PairingStep::Ended(label, ..) = &step {
            let name = label.name.as_ref();
            assert!(name.is_none_or(|name| name.text.len() <= RequestName::LONGEST));
        }
        let open = open.entry(queue).or_default();
        match step {
            PairingStep::Began(_) => *open += 1,
            PairingStep::Replied(_) => assert_ne!(*open, 0),
            PairingStep::Ended(..) | PairingStep::Unpaired | PairingStep::Withdrawn => *open -= 1,
            _ => {}
        }
    }
    assert!(open.values().all(|open| *open == 0));
});
