"""The gate as a service: HTTP, the review page, and a proxy for MCP servers."""
