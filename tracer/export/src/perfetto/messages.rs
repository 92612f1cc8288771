//! The fields of `perfetto.protos` that rtrace writes.

use prost::Message;

#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = 2)]
    pub processes: Option<ProcessTree>,
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    pub sequence: u32,
    #[prost(message, optional, tag = 11)]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = 12)]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = 13)]
    pub flags: u32,
    #[prost(message, optional, tag = 59)]
    pub defaults: Option<PacketDefaults>,
    #[prost(message, optional, tag = 60)]
    pub track: Option<TrackDescriptor>,
    #[prost(message, optional, tag = 66)]
    pub sample: Option<PerfSample>,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    pub annotations: Vec<DebugAnnotation>,
    #[prost(uint32, tag = 9)]
    pub kind: u32,
    #[prost(uint64, tag = 11)]
    pub track: u64,
    #[prost(string, repeated, tag = 22)]
    pub categories: Vec<String>,
    #[prost(string, tag = 23)]
    pub name: String,
    #[prost(int64, optional, tag = 30)]
    pub count: Option<i64>,
    #[prost(fixed64, repeated, packed = false, tag = 47)]
    pub flows: Vec<u64>,
    #[prost(fixed64, repeated, packed = false, tag = 48)]
    pub ending_flows: Vec<u64>,
}

#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(string, optional, tag = 6)]
    pub text: Option<String>,
    #[prost(string, tag = 10)]
    pub name: String,
    #[prost(uint64, optional, tag = 17)]
    pub number: Option<u64>,
}

#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = 5)]
    pub functions: Vec<InternedString>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<InternedFrame>,
    #[prost(message, repeated, tag = 7)]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = 17)]
    pub paths: Vec<InternedString>,
    #[prost(message, repeated, tag = 19)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 29)]
    pub strings: Vec<InternedString>,
}

#[derive(Message)]
pub struct InternedString {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    #[prost(string, tag = 2)]
    pub text: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = 5)]
    pub parent: Option<u64>,
    #[prost(message, optional, tag = 8)]
    pub counter: Option<CounterDescriptor>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, optional, tag = 1)]
    pub pid: Option<u32>,
    #[prost(string, tag = 6)]
    pub name: String,
    #[prost(string, repeated, tag = 8)]
    pub labels: Vec<String>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, optional, tag = 1)]
    pub pid: Option<u32>,
    #[prost(uint32, optional, tag = 2)]
    pub tid: Option<u32>,
    #[prost(string, tag = 5)]
    pub name: String,
}

#[derive(Message)]
pub struct CounterDescriptor {
    #[prost(uint32, tag = 3)]
    pub unit: u32,
}

#[derive(Message)]
pub struct ProcessTree {
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<ProcessEntry>,
}

#[derive(Message)]
pub struct ProcessEntry {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(uint32, optional, tag = 2)]
    pub parent: Option<u32>,
    #[prost(string, repeated, tag = 3)]
    pub words: Vec<String>,
    #[prost(bool, tag = 9)]
    pub is_only_name: bool,
}

#[derive(Message)]
pub struct PacketDefaults {
    #[prost(message, optional, tag = 12)]
    pub samples: Option<SampleDefaults>,
}

#[derive(Message)]
pub struct SampleDefaults {
    #[prost(message, optional, tag = 1)]
    pub timebase: Option<Timebase>,
}

#[derive(Message)]
pub struct Timebase {
    #[prost(string, tag = 10)]
    pub name: String,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, optional, tag = 1)]
    pub cpu: Option<u32>,
    #[prost(uint32, optional, tag = 2)]
    pub pid: Option<u32>,
    #[prost(uint32, optional, tag = 3)]
    pub tid: Option<u32>,
    #[prost(uint64, tag = 4)]
    pub callstack: u64,
    #[prost(uint32, optional, tag = 5)]
    pub mode: Option<u32>,
    /// The sampled event's count so far on this CPU.
    #[prost(uint64, tag = 6)]
    pub total: u64,
}

#[derive(Message)]
pub struct Callstack {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    /// Outermost first.
    #[prost(uint64, repeated, packed = false, tag = 2)]
    pub frames: Vec<u64>,
}

#[derive(Message)]
pub struct InternedFrame {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    #[prost(uint64, tag = 2)]
    pub function: u64,
    #[prost(uint64, tag = 3)]
    pub mapping: u64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    #[prost(uint64, repeated, packed = false, tag = 7)]
    pub path: Vec<u64>,
}
