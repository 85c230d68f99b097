//! The benchmark's server. It bypasses the kit and axum so that the client is the bottleneck.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::kit::Shared;

const INITIALIZED: &str = concat!(
    r#""result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"#,
    r#""serverInfo":{"name":"echo","version":"1.0.0"}}"#,
);
const TOOLS: &str = concat!(
    r#""result":{"tools":[{"name":"echo","annotations":{"readOnlyHint":true},"#,
    r#""inputSchema":{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]},"#,
    r#""outputSchema":{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]}}]}"#,
);

/// How long a call of the crossed server waits for the next one of its burst.
const BURST_GAP: Duration = Duration::from_micros(200);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    id: Value,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

impl Message<'_> {
    fn is_request(&self) -> bool {
        !self.id.is_null() && !self.method.is_empty()
    }

    fn is_echo(&self) -> bool {
        self.method == "tools/call" && self.params.name == "echo"
    }

    fn answer(&self, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
        serde_json::to_writer(&mut *out, &self.id)?;
        out.push(b',');
        if self.is_echo() {
            out.extend_from_slice(br#""result":{"content":[{"type":"text","text":"#);
            let start = out.len();
            serde_json::to_writer(&mut *out, &self.params.arguments.text)?;
            let text = start..out.len();
            out.extend_from_slice(br#"}],"structuredContent":{"text":"#);
            out.extend_from_within(text);
            out.extend_from_slice(b"}}");
        } else {
            let rest = match &*self.method {
                "initialize" => INITIALIZED,
                "tools/list" => TOOLS,
                "ping" => r#""result":{}"#,
                "tools/call" => r#""error":{"code":-32602,"message":"Unknown tool"}"#,
                _ => r#""error":{"code":-32601,"message":"Method not found"}"#,
            };
            out.extend_from_slice(rest.as_bytes());
        }
        out.push(b'}');
        Ok(())
    }
}

/// Here a burst is the lines that one read returned.
pub fn serve_stdio(crossed: bool) -> io::Result<()> {
    let (mut stdin, mut stdout) = (BufReader::with_capacity(1 << 16, io::stdin()), io::stdout().lock());
    let (mut line, mut out, mut previous) = (Vec::new(), Vec::new(), None);
    while stdin.read_until(b'\n', &mut line)? > 0 {
        if let Some(mut message) = serde_json::from_slice(&line).ok().filter(Message::is_request) {
            if crossed
                && message.is_echo()
                && let Some(text) = previous.replace(message.params.arguments.text.to_string())
            {
                message.params.arguments.text = text.into();
            }
            message.answer(&mut out)?;
            out.push(b'\n');
        }
        line.clear();
        if !stdin.buffer().contains(&b'\n') {
            stdout.write_all(&out)?;
            stdout.flush()?;
            out.clear();
            previous = None;
        }
    }
    Ok(())
}

/// With `$CERTIFICATE` set it speaks TLS, and first writes its certificate to that file.
pub async fn serve_http(listener: TcpListener, crossed: bool) -> io::Result<()> {
    let tls = std::env::var_os("CERTIFICATE").map(|path| acceptor(path.as_ref())).transpose()?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        match tls.clone() {
            Some(tls) => tokio::spawn(async move { connection(tls.accept(socket).await?, crossed).await }),
            None => tokio::spawn(connection(socket, crossed)),
        };
    }
}

fn acceptor(path: &Path) -> io::Result<TlsAcceptor> {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).map_err(io::Error::other)?;
    std::fs::write(path, own.cert.pem())?;
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).map_err(io::Error::other)?;
    #[allow(deprecated, reason = "the other provider adds minutes to a first build")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let versions = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config =
        versions.map_err(io::Error::other)?.with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key);
    Ok(Arc::new(config.map_err(io::Error::other)?).into())
}

async fn connection(mut socket: impl AsyncRead + AsyncWrite + Unpin, crossed: bool) -> io::Result<()> {
    let (mut input, mut body, mut out) = (Vec::with_capacity(4096), Vec::new(), Vec::new());
    loop {
        let Some((request, length)) = request_body(&input) else {
            if socket.read_buf(&mut input).await? == 0 {
                return Ok(());
            }
            continue;
        };
        let head = match serde_json::from_slice::<Message>(&request) {
            _ if !input.starts_with(b"POST ") => "405 Method Not Allowed\r\nallow: POST",
            Err(_) => "400 Bad Request",
            Ok(message) if !message.is_request() => "202 Accepted",
            Ok(mut message) => {
                if crossed && message.is_echo() {
                    message.params.arguments.text =
                        previous_in_burst(message.params.arguments.text.into()).await.into();
                }
                message.answer(&mut body)?;
                "200 OK\r\ncontent-type: application/json"
            }
        };
        write!(out, "HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n", body.len())?;
        out.append(&mut body);
        socket.write_all(&out).await?;
        socket.flush().await?;
        out.clear();
        input.drain(..length);
    }
}

/// The text of the call before, if that is still unanswered. A time window alone would also catch serial calls.
async fn previous_in_burst(text: String) -> String {
    static WAITING: Shared<(u64, Option<String>)> = Shared::new((0, None));
    let (ticket, previous) = {
        let mut waiting = WAITING.lock();
        waiting.0 += 1;
        (waiting.0, waiting.1.replace(text.clone()))
    };
    // A timer would round the gap up to a millisecond or two.
    let start = Instant::now();
    while WAITING.lock().0 == ticket {
        if start.elapsed() > BURST_GAP {
            WAITING.lock().1 = None;
            break;
        }
        tokio::task::yield_now().await;
    }
    previous.unwrap_or(text)
}

/// The body and the total length of the first request, once all of it has come.
fn request_body(input: &[u8]) -> Option<(Cow<'_, [u8]>, usize)> {
    let (mut at, mut length, mut chunked) = (0, 0, false);
    loop {
        let end = at + memchr::memchr(b'\n', &input[at..])?;
        let line = input[at..end].trim_ascii_end();
        at = end + 1;
        let value = |name: &[u8]| line.split_at_checked(name.len()).filter(|(key, _)| key.eq_ignore_ascii_case(name));
        if line.is_empty() {
            break;
        } else if let Some((_, digits)) = value(b"content-length:") {
            length = number(digits, 10)?;
        } else if value(b"transfer-encoding:").is_some() {
            chunked = true;
        }
    }
    if !chunked {
        return Some((input[at..].get(..length)?.into(), at + length));
    }
    let mut body = Vec::new();
    loop {
        let end = at + memmem::find(input.get(at..)?, b"\r\n")?;
        let size = number(&input[at..end], 16)?;
        body.extend_from_slice(input[end + 2..].get(..size)?);
        at = end + size + 4;
        if size == 0 {
            return (at <= input.len()).then(|| (body.into(), at));
        }
    }
}

fn number(digits: &[u8], radix: u32) -> Option<usize> {
    usize::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}
