//! Other MCP servers, behind the gateway.

mod adding;
mod conformance;
mod containment;
mod oauth;
mod pins;
mod relay;
mod servers;
