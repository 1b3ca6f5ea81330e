//! The real binaries, against real servers that these tests start. `make test` fetches what they need.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

#[macro_use]
mod harness;

mod admin;
mod approval;
mod apps;
mod audit;
mod backup;
mod bad_input;
mod bastion;
mod bridge;
mod cases;
mod config;
mod connectors;
mod contract;
mod dashboard;
mod differential;
mod doctor;
mod evidence;
mod export;
#[cfg(target_os = "linux")]
mod faults;
mod first_run;
mod guard;
mod http;
mod import;
mod keys;
mod kubernetes;
mod limits;
mod logs;
mod main_job;
mod manual;
mod masking;
mod mcp;
mod mongo;
mod mongo_changes;
mod mongo_reads;
mod network;
mod notify;
mod openapi;
mod outcome;
mod preview;
mod public;
mod redis;
mod redis_changes;
mod references;
mod rotation;
mod secrets;
#[cfg(target_os = "linux")]
mod service;
mod setup_tools;
mod soak;
mod sql;
mod ssh;
mod stopping;
mod undo;
mod undo_property;
#[cfg(target_os = "linux")]
mod upgrade;
mod waiting;
