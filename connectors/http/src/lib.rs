//! HTTP APIs: any request that the rules allow, and operations from OpenAPI as tools of their own.

mod auth;
mod operation;
mod request;
mod rules;
mod send;
mod tools;

pub use tools::connector;
