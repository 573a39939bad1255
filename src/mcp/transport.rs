//! MCP on the standard streams. The library would pass over a line that is not JSON, and its sender
//! would wait for ever, so lines are read here.

use std::{fmt, io, mem};

use rmcp::model::{CallToolRequest, JsonRpcRequest, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::stdio_pipes;
use rmcp::{ErrorData, RoleServer};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, Empty};

use crate::client::for_tokio;

const MAX_LINE_BYTES: usize = 16 << 20;

type Incoming = RxJsonRpcMessage<RoleServer>;
type Outgoing = TxJsonRpcMessage<RoleServer>;
type Reader = Box<dyn AsyncRead + Send + Unpin>;
type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub struct Stdio {
    input: BufReader<Reader>,
    /// The library may drop a `receive` at any time, so half a line is kept here.
    line: Vec<u8>,
    is_in_overlong_line: bool,
    output: AsyncRwTransport<RoleServer, Empty, Writer>,
}

impl Stdio {
    pub fn open() -> Self {
        let (stdin, stdout) = stdio_pipes();
        // Clients that are written for Node give sockets, for which the library would go through a thread.
        let input = for_tokio(io::stdin()).map_or(Box::new(stdin) as Reader, |socket| Box::new(socket));
        let output = for_tokio(io::stdout()).map_or(Box::new(stdout) as Writer, |socket| Box::new(socket));
        Self {
            input: BufReader::new(input),
            line: Vec::new(),
            is_in_overlong_line: false,
            output: AsyncRwTransport::new(tokio::io::empty(), output),
        }
    }

    /// The next line, or the start of one that is past the limit. None at the end of the input.
    async fn next_line(&mut self) -> Option<Vec<u8>> {
        loop {
            let room = MAX_LINE_BYTES - self.line.len();
            (&mut self.input).take(room as u64).read_until(b'\n', &mut self.line).await.ok()?;
            let line = mem::take(&mut self.line);
            let has_ended = line.ends_with(b"\n");
            if !has_ended && line.len() < MAX_LINE_BYTES {
                return None;
            }
            if !mem::replace(&mut self.is_in_overlong_line, !has_ended) {
                return Some(line);
            }
        }
    }
}

/// A line's message, or else why it is refused. A blank line and a broken notification get no answer.
fn understand(line: &[u8]) -> Result<Option<Incoming>, ErrorData> {
    if !line.ends_with(b"\n") {
        let why = format!("the line is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20);
        return Err(ErrorData::invalid_request(why, None));
    }
    // Nearly every line is a call, and the library would try each other kind of request first.
    if let Ok(call) = serde_json::from_slice::<JsonRpcRequest<CallToolRequest>>(line) {
        return Ok(Some(Incoming::request(call.request.into(), call.id)));
    }
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let value: Value = serde_json::from_slice(line)
        .map_err(|error| ErrorData::parse_error(format!("the line is not valid JSON: {error}"), None))?;
    let is_notification = value["method"].is_string() && value.get("id").is_none();
    match serde_json::from_value(value) {
        Ok(message) => Ok(Some(message)),
        Err(_) if is_notification => Ok(None),
        Err(_) => Err(ErrorData::invalid_request("the line is not a JSON-RPC 2.0 message", None)),
    }
}

/// The id of a broken message, if the damage does not hide it.
fn id_in(line: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);
    impl<'de> Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while let Some(key) = fields.next_key::<String>()? {
                if key == "id" {
                    *self.0 = Some(fields.next_value()?);
                } else {
                    fields.next_value::<IgnoredAny>()?;
                }
            }
            Ok(())
        }
    }
    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(Finder(&mut id));
    id
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: Outgoing) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<Incoming> {
        loop {
            let line = self.next_line().await?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            match understand(line) {
                Ok(Some(message)) => return Some(message),
                Ok(None) => {}
                // As a task, the reply is written even if this future is dropped.
                Err(error) => drop(tokio::spawn(self.send(Outgoing::error(error, id_in(line)))).await),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}
