//! The fields of `perfetto.protos` that rtrace writes.

use prost::Message;

#[derive(Message)]
pub struct Packet {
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
    #[prost(message, optional, tag = 60)]
    pub track: Option<TrackDescriptor>,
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
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, optional, tag = 1)]
    pub pid: Option<u32>,
    #[prost(string, tag = 6)]
    pub name: String,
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
