//! The proto3 JSON mapping of requests and responses.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use super::proto::{RateLimitRequest, RateLimitResponse};

fn descriptor(name: &str) -> Result<MessageDescriptor> {
    static POOL: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(super::FILE_DESCRIPTORS).ok());
    POOL.as_ref().and_then(|pool| pool.get_message_by_name(name)).context("the built-in descriptors are damaged")
}

pub fn request_from_json(json: &[u8]) -> Result<RateLimitRequest> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let message = DynamicMessage::deserialize(descriptor("envoy.service.ratelimit.v3.RateLimitRequest")?, &mut reader)?;
    reader.end()?;
    Ok(message.transcode_to()?)
}

pub fn response_to_json(response: &RateLimitResponse) -> Result<Vec<u8>> {
    let mut message = DynamicMessage::new(descriptor("envoy.service.ratelimit.v3.RateLimitResponse")?);
    message.transcode_from(response)?;
    Ok(serde_json::to_vec(&message)?)
}
