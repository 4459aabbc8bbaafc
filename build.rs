//! Generates the protobuf types without a system `protoc`.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

const RATE_LIMIT: [&str; 1] = ["envoy/service/ratelimit/v3/rls.proto"];
const XDS: [&str; 2] = [
    "envoy/service/discovery/v3/ads.proto",
    "ratelimit/config/ratelimit/v3/rls_conf.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);

    let mut rate_limit = protox::compile(RATE_LIMIT, ["proto"])?;
    // Reflection describes the API as Envoy does, so its copy is saved before the change below.
    std::fs::write(out.join("rate_limit.bin"), rate_limit.encode_to_vec())?;
    for file in &mut rate_limit.file {
        file.message_type
            .iter_mut()
            .for_each(read_request_text_as_bytes);
    }
    generate(rate_limit, out.join("rate_limit"))?;
    generate(protox::compile(XDS, ["proto"])?, out.join("xds"))
}

/// Writes `proto.rs`, and the files that it includes, into the folder.
fn generate(files: FileDescriptorSet, folder: PathBuf) -> Result<(), Box<dyn Error>> {
    std::fs::create_dir_all(&folder)?;
    let generator = tonic_prost_build::configure()
        .bytes(".envoy")
        .extern_path(".envoy.config.core.v3.HeaderValue", "crate::api::Header")
        .out_dir(folder);
    Ok(generator.include_file("proto.rs").compile_fds(files)?)
}

/// Envoy copies header bytes into `string` fields unchecked. Decoding them as UTF-8 would fail the
/// call, and Envoy lets a failed call through. The wire form of `bytes` is the same.
fn read_request_text_as_bytes(message: &mut DescriptorProto) {
    if matches!(message.name(), "RateLimitRequest" | "Entry") {
        for field in &mut message.field {
            if field.r#type() == Type::String {
                field.set_type(Type::Bytes);
            }
        }
    }
    message
        .nested_type
        .iter_mut()
        .for_each(read_request_text_as_bytes);
}
