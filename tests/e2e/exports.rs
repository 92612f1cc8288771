//! The Perfetto and Firefox exports: the names of processes, and io_uring operations.

mod host {
    use std::{collections::HashMap, fs};

    use prost::Message;

    use crate::harness::{Finished, Scratch, program, run};
    use crate::recording::{json, record, script};

    // The structs below declare only the fields of Perfetto's trace.proto that these tests read.

    #[derive(Message)]
    struct PerfettoTrace {
        #[prost(message, repeated, tag = 1)]
        packets: Vec<Packet>,
    }

    #[derive(Message)]
    struct Packet {
        #[prost(uint64, tag = 8)]
        timestamp: u64,
        #[prost(message, optional, tag = 11)]
        event: Option<TrackEvent>,
        #[prost(message, optional, tag = 60)]
        track: Option<Track>,
    }

    #[derive(Message)]
    struct TrackEvent {
        #[prost(bytes, repeated, tag = 4)]
        annotations: Vec<Vec<u8>>,
        #[prost(uint32, tag = 9)]
        kind: u32,
        #[prost(uint64, tag = 11)]
        track: u64,
        #[prost(string, tag = 23)]
        name: String,
    }

    #[derive(Message)]
    struct Track {
        #[prost(uint64, tag = 1)]
        uuid: u64,
        #[prost(message, optional, tag = 3)]
        process: Option<Process>,
        #[prost(message, optional, tag = 4)]
        thread: Option<Thread>,
        #[prost(uint64, tag = 5)]
        parent: u64,
    }

    #[derive(Message)]
    struct Thread {
        #[prost(int64, tag = 2)]
        tid: i64,
    }

    #[derive(Message)]
    struct Process {
        #[prost(string, optional, tag = 6)]
        name: Option<String>,
    }

    const SLICE_END: u32 = 2;
    const NAME: &str = "io_uring TIMEOUT";

    fn overlapping(scratch: &Scratch) -> (String, Finished) {
        let options = "--no-samples --syscalls --uring -k";
        record(scratch, "r", options, &[&program("overlapping")])
    }

    #[test]
    fn a_process_is_named_for_the_programs_that_it_ran() {
        let scratch = Scratch::new();
        let command = ["sh", "-c", "sleep 0.2; exec uname"];
        let (file, _) = record(&scratch, "r", "--no-samples --syscalls", &command);
        let out = scratch.path("out");
        run(&format!("export --format perfetto -i {file} -o {out}"), &[]).succeeded();
        let trace = PerfettoTrace::decode(&fs::read(out).unwrap()[..]).unwrap();
        let processes = trace.packets.into_iter().flat_map(|it| it.track?.process);
        let perfetto = Vec::from_iter(processes.flat_map(|it| it.name));
        let profile = json(&format!("export --format firefox -i {file}"));
        let threads = profile["threads"].as_array().unwrap().iter();
        let threads = threads.filter(|it| it["pid"] != "0");
        let firefox = threads.map(|it| it["processName"].as_str().unwrap().into());
        for names in [perfetto, firefox.collect()] {
            assert_eq!(names.len(), 2, "{names:?}");
            assert!(
                names[0].starts_with("uname (was ") && names[0].ends_with("sh)"),
                "{names:?}"
            );
            assert!(names[1].starts_with("sleep"), "{names:?}");
        }
    }

    #[test]
    fn perfetto_has_a_track_below_the_thread_for_each_operation_in_flight() {
        let scratch = Scratch::new();
        let ((file, ran), out) = (overlapping(&scratch), scratch.path("out"));
        run(&format!("export --format perfetto -i {file} -o {out}"), &[]).succeeded();
        let bytes = fs::read(out).unwrap();
        let mut packets = PerfettoTrace::decode(&bytes[..]).unwrap().packets;
        packets.sort_by_key(|packet| packet.timestamp);
        let tracks = packets.iter().flat_map(|packet| &packet.track);
        let tracks: HashMap<_, _> = tracks.map(|track| (track.uuid, track)).collect();
        // As in Perfetto, an end event closes the most recent open slice on its track.
        let (mut open, mut operations) = (HashMap::<_, Vec<_>>::new(), 0);
        for packet in &packets {
            let Some(event) = &packet.event else { continue };
            let slices = open.entry(event.track).or_default();
            if event.name == NAME {
                assert!(slices.is_empty());
                let thread = tracks[&tracks[&event.track].parent].thread.as_ref();
                assert_eq!(thread.unwrap().tid, ran.fact("pid"));
                assert!(
                    event
                        .annotations
                        .iter()
                        .any(|it| it.windows(5).any(|it| it == b"stack"))
                );
                slices.push(packet.timestamp);
            } else if event.kind == SLICE_END
                && let Some(began) = slices.pop()
            {
                assert!((packet.timestamp - began) as i64 >= ran.fact("delay"));
                operations += 1;
            }
        }
        assert_eq!(operations, ran.fact("operations"));
        assert!(String::from_utf8_lossy(&bytes).contains("submit_one"));
    }

    #[test]
    fn firefox_and_script_have_each_operation_with_the_stack_that_submitted_it() {
        let scratch = Scratch::new();
        let (file, ran) = overlapping(&scratch);
        let trace = script(&format!("-i {file}"));
        let submitted = |it: &&&serde_json::Value| it["stack"].to_string().contains("submit_one");
        let count = trace.of("uring").iter().filter(submitted).count();
        assert_eq!(count as i64, ran.fact("operations"));

        let profile = json(&format!("export --format firefox -i {file}"));
        let tid = ran.fact("pid").to_string();
        let mut threads = profile["threads"].as_array().unwrap().iter();
        let thread = threads.find(|it| it["tid"] == *tid).unwrap();
        let (markers, at) = (&thread["markers"], |index: &serde_json::Value| {
            index.as_u64().unwrap() as usize
        });
        let string = |index| &thread["stringArray"][at(index)];
        let is_operation = |&marker: &usize| string(&markers["name"][marker]) == NAME;
        let operations = Vec::from_iter((0..at(&markers["length"])).filter(is_operation));
        assert_eq!(operations.len() as i64, ran.fact("operations"));
        for marker in operations {
            let millis = |column: &str| markers[column][marker].as_f64().unwrap();
            assert!((millis("endTime") - millis("startTime")) * 1e6 >= ran.fact("delay") as f64);
            let stacks = &thread["stackTable"];
            let caller = &stacks["prefix"][at(&markers["data"][marker]["cause"]["stack"])];
            let function = &thread["frameTable"]["func"][at(&stacks["frame"][at(caller)])];
            assert_eq!(
                string(&thread["funcTable"]["name"][at(function)]),
                "submit_one"
            );
        }
    }
}
