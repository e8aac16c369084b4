"""`cco mcp`: a proxy that puts the gate between an MCP client and a server."""
