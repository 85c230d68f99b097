//! Finds concurrency faults in MCP servers and clients.
