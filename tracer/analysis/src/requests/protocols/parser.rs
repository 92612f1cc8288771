//! Recognises a connection's protocol from its bytes, and dispatches to that protocol's parser.

use super::{
    asides::{self, Aside, MemcachedUpdate},
    dns_stream::{self, DnsStream},
    http::{self, Http},
    input::{Input, Likeness, Unframed},
    mysql::{self, Mysql},
    postgres::{self, Postgres},
    queue::Queue,
    redis::{self, Redis},
    tls,
};
use rtrace_model::Protocol;

pub enum Parser {
    Http(Http),
    Redis(Redis),
    Postgres(Box<Postgres>),
    Mysql(Box<Mysql>),
    Dns(DnsStream),
}

/// What the first bytes of a client's turn look like.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Opening {
    Request(Protocol),
    TooShort,
    /// The preface of HTTP/2.
    Http2,
    /// The start of a TLS handshake.
    Tls,
    /// A message of this many bytes that gets no reply.
    Aside(u64),
}

pub fn recognise(bytes: &[u8]) -> Opening {
    match Likeness::of_prefix(bytes, b"PRI * HTTP/2") {
        Likeness::Yes => return Opening::Http2,
        Likeness::TooShort => return Opening::TooShort,
        Likeness::No => {}
    }
    match (asides::proxy_header(bytes), tls::likeness(bytes)) {
        (Some(Aside::Of(len)), _) => return Opening::Aside(len),
        (Some(Aside::TooShort), _) | (_, Likeness::TooShort) => return Opening::TooShort,
        (None, Likeness::Yes) => return Opening::Tls,
        (None, Likeness::No) => {}
    }
    if let Some(update) = MemcachedUpdate::parse(bytes).filter(|it| !it.wants_reply) {
        return Opening::Aside(update.len);
    }
    let likenesses = [
        (http::likeness(bytes), Protocol::Http),
        (redis::likeness(bytes), Protocol::Redis),
        (postgres::likeness(bytes), Protocol::Postgres),
        (dns_stream::likeness(bytes), Protocol::Dns),
        (mysql::likeness(bytes), Protocol::Mysql),
    ];
    match likenesses.into_iter().find(|it| it.0 != Likeness::No) {
        Some((Likeness::Yes, protocol)) => Opening::Request(protocol),
        Some(_) => Opening::TooShort,
        None => Opening::Request(Protocol::Unknown),
    }
}

/// Whether the bytes can only be a request. Used when it is not known which end is the server.
pub fn is_surely_request(bytes: &[u8]) -> bool {
    match recognise(bytes) {
        Opening::Request(Protocol::Http | Protocol::Postgres | Protocol::Mysql | Protocol::Dns)
        | Opening::Http2
        | Opening::Tls
        | Opening::Aside(_) => true,
        // A reply can be an array of strings too, so the first string must be a common command.
        Opening::Request(Protocol::Redis) => bytes
            .split(|byte| *byte == b'\n')
            .nth(2)
            .is_some_and(|word| redis::is_common(word.trim_ascii_end())),
        Opening::Request(_) | Opening::TooShort => false,
    }
}

pub fn may_begin_http(bytes: &[u8]) -> bool {
    http::likeness(bytes) != Likeness::No
}

impl Parser {
    pub fn new(protocol: Protocol) -> Option<Self> {
        match protocol {
            Protocol::Http => Some(Self::Http(Http::default())),
            Protocol::Redis => Some(Self::Redis(Redis::default())),
            Protocol::Postgres => Some(Self::Postgres(Box::default())),
            Protocol::Mysql => Some(Self::Mysql(Box::default())),
            Protocol::Dns => Some(Self::Dns(DnsStream::default())),
            _ => None,
        }
    }

    /// Whether the bytes look like the start of a request in this parser's protocol.
    pub fn is_request(&self, bytes: &[u8]) -> bool {
        let protocol = match self {
            Self::Http(_) => Protocol::Http,
            Self::Redis(_) => Protocol::Redis,
            Self::Postgres(_) => Protocol::Postgres,
            Self::Mysql(_) => return mysql::may_be_command(bytes),
            Self::Dns(_) if dns_stream::is_lone_length(bytes) => return true,
            Self::Dns(_) => Protocol::Dns,
        };
        recognise(bytes) == Opening::Request(protocol)
    }

    /// Parses some of the client's bytes. `input` must not be empty.
    pub fn request(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        match self {
            Self::Http(http) => http.request(input, queue),
            Self::Redis(redis) => redis.requests.read(input, queue),
            Self::Postgres(postgres) => postgres.request(input, queue),
            Self::Mysql(mysql) => mysql.request(input, queue),
            Self::Dns(dns) => dns.request(input, queue),
        }
    }

    /// Parses some of the server's bytes. `input` must not be empty.
    pub fn reply(&mut self, input: &mut Input<'_>, queue: &mut Queue) -> Result<(), Unframed> {
        match self {
            Self::Http(http) => http.reply(input, queue),
            Self::Redis(redis) => redis.replies.read(input, queue),
            Self::Postgres(postgres) => postgres.reply(input, queue),
            Self::Mysql(mysql) => mysql.reply(input, queue),
            Self::Dns(dns) => dns.reply(input, queue),
        }
    }

    /// Discards any partly parsed request, so that the next bytes begin a new one.
    pub fn restart_requests(&mut self, queue: &mut Queue) {
        match self {
            Self::Http(http) => http.requests = Default::default(),
            Self::Redis(redis) => redis.requests = Default::default(),
            Self::Postgres(postgres) => postgres.lose_requests(queue),
            Self::Mysql(mysql) => mysql.lose_requests(queue),
            Self::Dns(dns) => dns.queries = Default::default(),
        }
    }

    pub fn restart_replies(&mut self) {
        match self {
            Self::Http(http) => http.replies = Default::default(),
            Self::Redis(redis) => redis.replies = Default::default(),
            Self::Postgres(postgres) => postgres.replies = Default::default(),
            Self::Mysql(mysql) => mysql.replies.restart(),
            Self::Dns(dns) => dns.replies = Default::default(),
        }
    }

    /// Roughly how many bytes the parser holds on the heap.
    pub fn weight(&self) -> usize {
        match self {
            Self::Http(http) => http.requests.buffer.capacity() + http.replies.buffer.capacity(),
            Self::Redis(_) => 0,
            Self::Postgres(postgres) => postgres.weight(),
            Self::Mysql(mysql) => mysql.weight(),
            Self::Dns(dns) => dns.weight(),
        }
    }
}
