//! The protocol's revisions, transports and request methods.

use crate::names::names;

names! {
    /// A revision of the protocol.
    Revision, "a protocol revision" {
        Nov2024 = "2024-11-05",
        Mar2025 = "2025-03-26",
        Jun2025 = "2025-06-18",
        Nov2025 = "2025-11-25",
        Jul2026 = "2026-07-28",
    }
}

names! {
    /// How messages travel.
    TransportKind, "a transport" {
        StreamableHttp = "streamable-http",
        HttpSse = "http-sse",
        Stdio = "stdio",
    }
}

names! {
    /// A request that a round can make.
    Method, "a request method" {
        CallTool = "tools/call",
        ListTools = "tools/list",
        ReadResource = "resources/read",
        GetPrompt = "prompts/get",
    }
}

impl Revision {
    /// The modern era has no handshake and no sessions.
    pub fn is_modern(self) -> bool {
        self >= Self::Jul2026
    }
}
