//! What is kept of a request's and a reply's headers, and the label that it gives.

use super::hpack::{BadBlock, LONGEST_VALUE, Name, Table};
use crate::requests::protocols::name_http_request;
use rtrace_model::{Protocol, RequestLabel, RequestName, RequestRole};

const LONGEST_METHOD: usize = 20;
/// The names of gRPC's status codes, from 1.
const GRPC_ERRORS: &str = "CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND \
    ALREADY_EXISTS PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE \
    UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";

/// One block of headers or trailers. A field is empty if its header is absent or unknown.
#[derive(Default)]
pub struct Head {
    method: Vec<u8>,
    /// The path, or for `CONNECT` the host and port.
    target: Vec<u8>,
    has_scheme: bool,
    status: Option<u16>,
    /// What the content type says.
    is_grpc: Option<bool>,
    grpc_status: Option<u16>,
    /// Some headers were not captured, or refer to entries that were not seen.
    pub has_unknown: bool,
}

/// What has followed a request's headers.
#[derive(Default)]
pub struct Outcome {
    status: Option<u16>,
    grpc_status: Option<u16>,
    /// The reply's headers are gRPC's.
    is_grpc: bool,
    pub has_grpc_message: bool,
    /// The reply ended with a block in which gRPC's status may have been among the unknown headers.
    may_hide_status: bool,
}

impl Head {
    /// Also says why decoding stopped before the end of the block, if it did.
    pub fn decode(block: &[u8], table: &mut Table) -> (Self, Result<(), BadBlock>) {
        let (mut head, mut authority) = (Self::default(), Vec::new());
        let number = |value: &[u8]| str::from_utf8(value).ok()?.parse().ok();
        let result = table.decode(block, |name, value| match name {
            Name::Authority => authority = value.to_vec(),
            Name::Method => head.method = value.to_vec(),
            Name::Path => head.target = value.to_vec(),
            Name::Scheme => head.has_scheme = true,
            Name::Status => head.status = number(value).filter(|it| (100..1000).contains(it)),
            Name::ContentType => {
                // gRPC-Web has its status in the body.
                let rest = value.strip_prefix(b"application/grpc");
                head.is_grpc = Some(matches!(rest, Some([] | [b'+' | b';', ..])));
            }
            Name::GrpcStatus => head.grpc_status = number(value),
            Name::Other => {}
            Name::Unknown => head.has_unknown = true,
        });
        if head.method == b"CONNECT" && !head.has_scheme {
            head.target = authority;
        }
        if result == Err(BadBlock::Malformed) {
            head = Self::default();
        }
        head.has_unknown |= result.is_err();
        (head, result)
    }

    /// Which end must have sent the block. Trailers do not say.
    pub fn sender(&self) -> Option<RequestRole> {
        let is_request = self.has_scheme || !self.method.is_empty() && !self.target.is_empty();
        match (is_request, self.status) {
            (true, None) => Some(RequestRole::Client),
            (false, Some(_)) => Some(RequestRole::Server),
            _ => None,
        }
    }

    pub fn is_grpc(&self) -> bool {
        self.is_grpc == Some(true)
    }

    /// Roughly how many bytes the head holds on the heap.
    pub fn weight(&self) -> usize {
        self.method.len() + self.target.len()
    }

    /// The label of the request that began with this head.
    pub fn label(&self, outcome: &Outcome) -> RequestLabel {
        let may_be_grpc =
            self.is_grpc.is_none() && self.has_unknown && matches!(&self.method[..], b"POST" | []);
        // gRPC-Web has the same messages as gRPC, but no trailers.
        let has_grpc_form = outcome.is_grpc || outcome.has_grpc_message && outcome.may_hide_status;
        // A gRPC server gives a gRPC status even to a request that is not gRPC.
        let is_grpc = self.is_grpc() || may_be_grpc && has_grpc_form && self.method == b"POST";
        let mut label = outcome.label(is_grpc, may_be_grpc);
        let is_whole = self.target.len() < LONGEST_VALUE;
        let is_of_method = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'-';
        let has_method = (1..=LONGEST_METHOD).contains(&self.method.len())
            && self.method.iter().all(is_of_method);
        let has_target = match &self.target[..] {
            [] => false,
            [b'/', ..] | b"*" => true,
            _ => self.method == b"CONNECT" && !self.has_scheme,
        };
        if is_grpc && is_grpc_method(&self.target) {
            label.name = Some(RequestName::new(self.target.clone(), !is_whole));
        } else if has_method && has_target {
            name_http_request(&mut label, &self.method, &self.target, is_whole);
        }
        label
    }
}

impl Outcome {
    pub fn add(&mut self, head: &Head, is_last: bool) {
        self.status = head.status.filter(|it| *it >= 200).or(self.status);
        self.is_grpc |= head.is_grpc() || head.grpc_status.is_some();
        if is_last {
            (self.grpc_status, self.may_hide_status) = (head.grpc_status, head.has_unknown);
        }
    }

    /// gRPC answers 200 even if the call fails, so a call has that status only if it is known to
    /// have succeeded.
    pub fn label(&self, is_grpc: bool, may_be_grpc: bool) -> RequestLabel {
        let grpc_status = self.grpc_status.filter(|_| is_grpc);
        let error = grpc_status.and_then(|code| {
            let name = GRPC_ERRORS
                .split(' ')
                .nth(usize::from(code.checked_sub(1)?));
            Some(name.map_or_else(|| format!("CODE_{code}").into(), Into::into))
        });
        let is_in_doubt = is_grpc || may_be_grpc && (self.is_grpc || self.may_hide_status);
        let is_told = |status: &u16| *status != 200 || !is_in_doubt || self.grpc_status == Some(0);
        RequestLabel {
            protocol: match is_grpc {
                true => Protocol::Grpc,
                false => Protocol::Http2,
            },
            status: self.status.filter(|it| error.is_none() && is_told(it)),
            error,
            ..RequestLabel::default()
        }
    }
}

/// Whether a path has the form `/package.Service/Method`. Such names come from a program's source,
/// so none of their parts is an id, whatever it looks like.
fn is_grpc_method(path: &[u8]) -> bool {
    let is_identifier = |word: &[u8]| {
        word.first().is_some_and(|it| !it.is_ascii_digit())
            && word
                .iter()
                .all(|it| it.is_ascii_alphanumeric() || *it == b'_')
    };
    let mut parts = path.split(|byte| *byte == b'/');
    match [(); 4].map(|()| parts.next()) {
        [Some([]), Some(service), Some(method), None] => {
            service.split(|byte| *byte == b'.').all(is_identifier) && is_identifier(method)
        }
        _ => false,
    }
}
