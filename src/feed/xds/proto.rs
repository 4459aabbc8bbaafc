//! The types of xDS and of its rate-limit resources, generated from `proto/`.
#![allow(clippy::all, clippy::pedantic, clippy::restriction)]

include!(concat!(env!("OUT_DIR"), "/xds/proto.rs"));
