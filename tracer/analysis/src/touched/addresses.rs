//! The socket addresses in a syscall's arguments.

use std::net::{IpAddr, SocketAddr};

use rtrace_model::{Call, Content, Errno, OpenFile, Value};

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Address {
    Internet(SocketAddr),
    /// A Unix socket's path, or `@` and its abstract name.
    Unix(Vec<u8>),
}

impl Address {
    /// The first address that the call was given or has filled in.
    pub fn in_call(call: &Call<'_>) -> Option<Self> {
        call.args.nodes.iter().find_map(|node| {
            let Value::Bytes { span, content, .. } = node.value else {
                return None;
            };
            let bytes = span.of(call.args.data);
            let (ip, port) = match (node.name.key, content) {
                ("sin_addr", _) => (IpAddr::from(*bytes.first_chunk::<4>()?), "sin_port"),
                ("sin6_addr", _) => (IpAddr::from(*bytes.first_chunk::<16>()?), "sin6_port"),
                (_, Content::Abstract) => return Some(Self::Unix([b"@", bytes].concat())),
                ("sun_path", _) => return Some(Self::Unix(bytes.into())),
                _ => return None,
            };
            let port = call.number_of(port)? as u16;
            Some(Self::Internet((ip.to_canonical(), port).into()))
        })
    }

    /// The address that a socket is bound to.
    pub fn local(file: &OpenFile<'_>) -> Option<Self> {
        if let Some((local, _)) = file.addresses() {
            return Some(Self::Internet(local));
        }
        match file.socket()?.1 {
            [] => None,
            [0, name @ ..] => Some(Self::Unix([b"@", name].concat())),
            path => Some(Self::Unix(path.split(|it| *it == 0).next()?.into())),
        }
    }

    pub fn text(&self) -> Vec<u8> {
        match self {
            Self::Internet(address) => address.to_string().into(),
            Self::Unix(name) => name.clone(),
        }
    }
}

/// If the call asked for a socket's pending error, the answer. `Some(None)` means that it has none.
pub fn pending_error(call: &Call<'_>) -> Option<Option<Errno>> {
    let is_answer = call.name == "getsockopt" && call.result == Some(0);
    let error = call.number_of("error").filter(|_| is_answer)?;
    Some((error != 0).then_some(Errno(error as u16)))
}
