//! The one integration test binary. Each test runs the real `annals` on a database of its own.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod acl;
mod actions;
mod agreement;
mod append;
mod apply;
mod archive;
mod capture;
mod chaos;
mod cli;
mod client;
mod consumers;
mod database;
mod export;
mod failover;
mod faults;
mod follower;
mod http;
mod https;
mod kubernetes;
mod locations;
mod login;
mod managed;
mod operator;
mod peers;
mod promises;
mod releases;
mod resources;
mod retention;
mod schedule;
mod scripts;
mod secrets;
mod sinks;
mod snapshot;
mod sql;
mod stream;
mod support;
mod synchronizer;
mod takeover;
mod timeline;
mod travel;
mod verify;
mod views;
