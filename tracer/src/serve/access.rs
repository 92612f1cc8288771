//! Decides which clients may request a profile.
//!
//! Without a token, the server listens only on loopback. The remaining threat is DNS rebinding: a
//! web page in the user's browser that points its own name at 127.0.0.1. Such a page still sends
//! that name as `Host`, so the header is checked.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, StatusCode, header, http::uri::Authority};

use super::response::HttpRefusal;

pub enum Access {
    /// Allows any request whose `Host` header is `localhost` or a loopback address.
    Local,
    Token(String),
}

impl Access {
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), HttpRefusal> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        // Another site cannot read the response, but its requests could keep the target profiled.
        if matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) {
            let why =
                "requests from other sites are refused; enter the URL in the browser's address bar";
            return Err(HttpRefusal::new(StatusCode::FORBIDDEN, why));
        }
        match self {
            Self::Local if text(header::HOST.as_str()).is_some_and(is_loopback) => Ok(()),
            Self::Local => Err(HttpRefusal::new(
                StatusCode::FORBIDDEN,
                "the Host header must be localhost or a loopback address",
            )),
            Self::Token(token) => {
                match text(header::AUTHORIZATION.as_str()).and_then(offered_token) {
                    Some(offer) if constant_time_eq(&offer, token.as_bytes()) => Ok(()),
                    _ => Err(HttpRefusal::new(
                        StatusCode::UNAUTHORIZED,
                        "the token is missing or wrong; send it as a bearer token or as the password",
                    )),
                }
            }
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// Extracts the token from an `Authorization` header: a bearer token, or the password of Basic
/// authentication, which is what browsers and `go tool pprof` can send. The user name is ignored.
fn offered_token(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.into());
    }
    let pair = BASE64_STANDARD.decode(credentials).ok()?;
    let password = pair.splitn(2, |&byte| byte == b':').nth(1)?;
    scheme
        .eq_ignore_ascii_case("basic")
        .then(|| password.into())
}

/// Compares in constant time, so that timing does not reveal where the first difference is.
fn constant_time_eq(offer: &[u8], token: &[u8]) -> bool {
    let differences = offer
        .iter()
        .zip(token)
        .fold(0, |bits, (a, b)| std::hint::black_box(bits | (a ^ b)));
    offer.len() == token.len() && differences == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machines_names_pass_as_host() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:6060", "[::1]:6060"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in [
            "",
            "localhost.example",
            "127.0.0.1.example:1",
            "localhost@example",
            "10.0.0.1",
        ] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
