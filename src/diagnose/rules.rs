//! The specification's rule that a fault breaks. None means that it is silent, as it is on the commonest fault:
//! the right id with another call's content.

use crate::diagnose::Cause;
use crate::judge::Sign;
use crate::model::{Kind, Rule};
use crate::protocol::{Revision, TransportKind};

fn rule(level: &str, text: &str, revision: Revision, page: &str) -> Option<Rule> {
    let url = format!("https://modelcontextprotocol.io/specification/{revision}/{page}");
    Some(Rule { level: level.into(), text: text.into(), url })
}

pub fn broken(sign: Sign, kind: Kind, transport: TransportKind, revision: Revision) -> Option<Rule> {
    use TransportKind::{HttpSse, Stdio, StreamableHttp};
    let modern = revision.is_modern();
    let either = |legacy, current| if modern { current } else { legacy };
    let must = |text, page| rule("MUST", text, revision, page);
    let responses = if revision == Revision::Nov2024 { "basic/messages#responses" } else { "basic#responses" };
    let own_stream = either(
        "basic/transports#sending-messages-to-the-server",
        "basic/transports/streamable-http#receiving-messages",
    );
    match (sign, transport) {
        _ if kind == Kind::SchemaViolation => {
            let text = "Structured results conform to the tool's output schema";
            rule("MUST", text, revision.max(Revision::Jun2025), "server/tools#output-schema")
        }
        (Sign::ForeignId, HttpSse) => {
            rule("MUST", "Each client has an endpoint of its own", Revision::Nov2024, "basic/transports#http-with-sse")
        }
        (Sign::ForeignId, _) => must("A response has the id of the request that it answers", responses),
        (Sign::ResponseOnGet, _) => must(
            "A GET stream carries no response unless it resumes one",
            "basic/transports#listening-for-messages-from-the-server",
        ),
        (Sign::Progress, _) => must(
            "Progress names only a token of the receiver's own active request",
            either("basic/utilities/progress#behavior-requirements", "basic/patterns/progress#behavior-requirements"),
        ),
        (Sign::Log, _) if modern => must(
            "A log goes only on the stream of the request that asked for it",
            "server/utilities/logging#per-request-log-level",
        ),
        (Sign::ServerRequest, StreamableHttp) => {
            rule(either("SHOULD", "MUST"), "Messages on a request's stream concern that request", revision, own_stream)
        }
        (Sign::Subscription, _) => must(
            "A notification carries its own subscription's id",
            "basic/patterns/subscriptions#receiving-notifications",
        ),
        (Sign::Replay, _) => must(
            "Resuming a stream never replays another stream's messages",
            "basic/transports#resumability-and-redelivery",
        ),
        (Sign::Hang | Sign::EmptyStream, StreamableHttp) if !modern => {
            rule("SHOULD", "A request's stream comes to hold its response", revision, own_stream)
        }
        (Sign::Garbled, Stdio) => must(
            "Standard output holds only whole messages, one to a line",
            either("basic/transports#stdio", "basic/transports/stdio"),
        ),
        _ => None,
    }
}

pub fn of_cause(cause: Cause, kind: Kind, transport: TransportKind, revision: Revision) -> Option<Rule> {
    match cause {
        Cause::ReplayIgnoresStream => broken(Sign::Replay, kind, transport, revision),
        Cause::InterleavedWrites => broken(Sign::Garbled, kind, transport, revision),
        Cause::RepliesBroadcast if transport == TransportKind::StreamableHttp && !revision.is_modern() => {
            let (text, page) = ("A message goes on one stream only", "basic/transports#multiple-connections");
            rule("MUST", text, revision.max(Revision::Mar2025), page)
        }
        Cause::IdsReused => {
            let page = if revision == Revision::Nov2024 { "basic/messages#requests" } else { "basic#requests" };
            rule("MUST", "A request's id is not that of another that is still unanswered", revision, page)
        }
        _ => broken(Sign::Content, kind, transport, revision),
    }
}
