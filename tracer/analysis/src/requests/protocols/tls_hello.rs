//! The two messages that open a TLS handshake, which are not encrypted.

const APPLICATION_PROTOCOLS: usize = 16;
const EARLY_DATA: usize = 42;
const RESUMPTION_MODES: usize = 45;

/// What a hello says. Whatever was not captured counts as absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hello {
    /// The server's choice of cipher suite.
    pub cipher: Option<u16>,
    /// The client offers HTTP/2, or the server has chosen it. In TLS 1.3 the server's choice is not
    /// in its hello.
    pub has_http2: bool,
    /// The same for any other protocol, except for the old name of gRPC.
    pub has_other_protocol: bool,
    /// The client sends a request before the handshake is over.
    pub has_early_data: bool,
    /// The client can use the session tickets of TLS 1.3.
    pub takes_tickets: bool,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        let digits = self.take(width)?.iter();
        Some(digits.fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
    }

    /// A field that begins with its length, which has `width` bytes.
    fn sized(&mut self, width: usize) -> Option<Self> {
        let len = self.number(width)?;
        self.take(len).map(Self)
    }
}

impl Hello {
    /// Parses the body of the first record that either end sends.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut hello = Self::default();
        hello.fill(Fields(bytes));
        hello
    }

    fn fill(&mut self, mut fields: Fields<'_>) -> Option<()> {
        const CLIENT_HELLO: usize = 1;
        let is_clients = fields.number(1)? == CLIENT_HELLO;
        // The length, the version and the random number, and then the session's id.
        fields.take(3 + 2 + 32)?;
        fields.sized(1)?;
        if is_clients {
            // The lists of ciphers and of compression methods.
            fields.sized(2)?;
            fields.sized(1)?;
        } else {
            self.cipher = Some(fields.number(2)? as u16);
            fields.take(1)?;
        }
        let mut extensions = fields.sized(2)?;
        loop {
            match (extensions.number(2)?, extensions.sized(2)?) {
                (APPLICATION_PROTOCOLS, mut body) => {
                    let mut names = body.sized(2)?;
                    while let Some(Fields(name)) = names.sized(1) {
                        self.has_http2 |= name == b"h2";
                        self.has_other_protocol |= name != b"h2" && name != b"grpc-exp";
                    }
                }
                (EARLY_DATA, _) => self.has_early_data = true,
                (RESUMPTION_MODES, _) => self.takes_tickets = true,
                _ => {}
            }
        }
    }
}
