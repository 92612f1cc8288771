//! Builds HTTP responses, with the security headers that every response has.

use http_body_util::Full;
use hyper::{
    StatusCode,
    body::Bytes,
    header::{self, HeaderName, HeaderValue},
};

/// The Content-Security-Policy. It allows a flame graph's inline script and style, and forbids
/// loading or sending anything else.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'none'";

pub type Response = hyper::Response<Full<Bytes>>;

/// An HTTP error status, and the reason to send to the client.
pub struct HttpRefusal {
    status: StatusCode,
    why: String,
}

impl HttpRefusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self {
            status,
            why: why.into(),
        }
    }

    pub fn into_response(self) -> Response {
        let response = respond(self.status, "text/plain; charset=utf-8", self.why + "\n");
        // With this header, `go tool pprof` shows the body as its error.
        let response = with_header(response, HeaderName::from_static("x-go-pprof"), "1");
        match self.status {
            StatusCode::UNAUTHORIZED => with_header(
                response,
                header::WWW_AUTHENTICATE,
                r#"Basic realm="rtrace""#,
            ),
            StatusCode::METHOD_NOT_ALLOWED => with_header(response, header::ALLOW, "GET"),
            _ => response,
        }
    }
}

pub fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    headers
        .into_iter()
        .fold(response, |response, (name, value)| {
            with_header(response, name, value)
        })
}

pub fn with_header(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}
