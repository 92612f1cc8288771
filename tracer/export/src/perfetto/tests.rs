//! Tests with made-up events. tests/browser/perfetto.test.js checks what Perfetto makes of a trace.

use prost::Message;

use super::{Perfetto, messages::Packet};
use rtrace_analysis::{
    selection::Selection,
    sketch::{Trace, call, file, play, run, thread},
};
use rtrace_model::{EventType, Sources};

#[derive(Message)]
struct Written {
    #[prost(message, repeated, tag = 1)]
    packets: Vec<Packet>,
}

fn written(selection: &Selection, script: impl FnOnce(&mut Trace<'_>)) -> Vec<Packet> {
    let (mut run, mut bytes) = (run(), Vec::new());
    run.sources = Some(Sources {
        waits: true,
        ..Sources::default()
    });
    let sink = Perfetto::new(&run, selection, &mut bytes).unwrap();
    play(sink, 10_000, script);
    let mut packets = Written::decode(&bytes[..]).unwrap().packets;
    packets.sort_by_key(|it| it.timestamp);
    packets
}

/// The events on the first track with this name, as `milliseconds:name` or `milliseconds=value`.
/// The end of a slice has no name.
fn track(packets: &[Packet], name: &str) -> String {
    let mut tracks = packets.iter().flat_map(|it| &it.track);
    let uuid = tracks.find(|it| it.name == name).unwrap().uuid;
    let events = packets.iter().filter_map(|packet| {
        let event = packet.event.as_ref().filter(|it| it.track == uuid)?;
        let time = packet.timestamp? / 1_000_000;
        Some(match event.count {
            Some(value) => format!("{time}={value}"),
            None => format!("{time}:{}", event.name),
        })
    });
    Vec::from_iter(events).join(" ")
}

fn runs(packets: &[Packet]) -> Vec<String> {
    let states = track(packets, "state");
    let starts = states
        .split(' ')
        .filter_map(|it| it.strip_suffix(":running"));
    starts.map(Into::into).collect()
}

#[test]
fn a_thread_runs_between_its_waits_and_until_its_last_event() {
    let main = thread(1, 1);
    let packets = written(&Selection::default(), |trace| {
        trace.sample(&main, 5);
        trace.preempt(&main, 10..20);
        trace.preempt(&main, 30..40);
        trace.sample(&main, 45);
    });
    assert_eq!(
        track(&packets, "state"),
        "5:running 10: 10:preempted 20: 20:running 30: 30:preempted 40: 40:running 45:"
    );
}

#[test]
fn a_run_is_not_claimed_where_a_wait_may_be_missing() {
    let main = thread(1, 1);
    let script = |trace: &mut Trace<'_>| {
        for time in [0, 1000, 2000, 3000] {
            trace.preempt(&main, time..time + 10);
        }
        trace.lose(3050, EventType::Wait, 1);
        trace.preempt(&main, 4000..4010);
        trace.exit(&main, 5000);
    };
    let all = written(&Selection::default(), script);
    assert_eq!(runs(&all), ["10", "1010", "4010"]);
    let by_module = Selection {
        modules: vec!["libc.so.6".into()],
        ..Selection::default()
    };
    assert_eq!(runs(&written(&by_module, script)), [""; 0]);
}

#[test]
fn a_counter_returns_to_zero_in_an_idle_interval() {
    let (main, data) = (thread(1, 1), file("data"));
    let packets = written(&Selection::default(), |trace| {
        for time in [0, 2, 12, 5000] {
            trace.call(
                &main,
                time..time + 1,
                call("read").on(3, &data).returning(7),
            );
        }
    });
    let read = track(&packets, "bytes read per 10 ms");
    assert_eq!(read, "0=14 10=7 20=0 5000=7 5010=0");
}

#[test]
fn a_waker_that_is_not_traced_gets_no_track() {
    let (main, mut own) = (thread(1, 1), thread(8, 9));
    own.comm.0 = *b"rtrace-prober\0\0\0";
    let packets = written(&Selection::default(), |trace| {
        let read = call("read").blocked(5).runnable(1).woken_by(&own);
        trace.call(&main, 0..10, read);
    });
    let text = format!("{packets:?}");
    assert!(text.contains("woken by rtrace\"") && !text.contains("prober"));
    let threads = packets
        .iter()
        .filter_map(|it| it.track.as_ref()?.thread.as_ref());
    assert!(threads.into_iter().all(|it| it.tid == Some(1)));
}
