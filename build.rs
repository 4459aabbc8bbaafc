//! Generates the protobuf types without a system `protoc`.

use std::path::PathBuf;

use prost::Message;
use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::Type;

const RATE_LIMIT: &str = "envoy/service/ratelimit/v3/rls.proto";
const XDS: [&str; 2] = [
    "envoy/service/discovery/v3/ads.proto",
    "ratelimit/config/ratelimit/v3/rls_conf.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    // Reflection describes the API as Envoy does.
    std::fs::write(
        out.join("rate_limit.bin"),
        protox::compile([RATE_LIMIT], ["proto"])?.encode_to_vec(),
    )?;

    let mut files = protox::compile(XDS.into_iter().chain([RATE_LIMIT]), ["proto"])?;
    files
        .file
        .iter_mut()
        .flat_map(|file| &mut file.message_type)
        .for_each(read_request_text_as_bytes);
    tonic_prost_build::configure()
        .bytes(".envoy")
        .include_file("proto.rs")
        .compile_fds(files)?;
    Ok(())
}

/// Envoy copies header bytes into `string` fields unchecked. Decoding them as UTF-8 would fail the call, and Envoy
/// lets a failed call through. The wire form of `bytes` is the same.
fn read_request_text_as_bytes(message: &mut DescriptorProto) {
    if matches!(message.name(), "RateLimitRequest" | "Entry") {
        let text = message
            .field
            .iter_mut()
            .filter(|field| field.r#type() == Type::String);
        text.for_each(|field| field.set_type(Type::Bytes));
    }
    message
        .nested_type
        .iter_mut()
        .for_each(read_request_text_as_bytes);
}
