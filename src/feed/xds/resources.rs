//! An xDS response as a policy. Each resource stands for one file.

use prost::Message;

use super::proto::envoy::service::discovery::v3::DiscoveryResponse;
use super::proto::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy,
};
use crate::model::text::printable;
use crate::net::protobuf::{struct_to_json, unit_from_number};
use crate::policy::spec::{Descriptors, FileSpec, LimitSpec, NodeSpec, ReplacesSpec};
use crate::policy::{Defaults, Diagnostics, Loaded, compile};

pub(super) const TYPE_URL: &str =
    "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub(super) fn load(response: DiscoveryResponse, defaults: &Defaults) -> Loaded {
    let (mut files, mut diagnostics) = (Vec::new(), Diagnostics::default());
    for (index, resource) in response.resources.into_iter().enumerate() {
        match RateLimitConfig::decode(&resource.value[..])
            .ok()
            .filter(|_| resource.type_url == TYPE_URL)
        {
            Some(config) => files.push(FileSpec {
                name: format!("xDS resource {}", config.name).into(),
                domain: Some(config.domain),
                most_rules: count(&config.descriptors),
                descriptors: Descriptors::of(config.descriptors.into_iter().map(node)),
                ..FileSpec::default()
            }),
            None => {
                diagnostics.enter(&format!("xDS resource {}", index + 1).into());
                diagnostics.error(
                    Default::default(),
                    "this is not a RateLimitConfig",
                    format!("send {TYPE_URL}"),
                );
            }
        }
    }
    // Control planes send resources in any order, and order decides among wildcards.
    files.sort_by(|left, right| left.name.cmp(&right.name));
    compile(
        files,
        defaults,
        format!("xds:{}", printable(&response.version_info, 64)),
        diagnostics,
    )
}

fn count(descriptors: &[RateLimitDescriptor]) -> usize {
    descriptors
        .iter()
        .map(|descriptor| 1 + count(&descriptor.descriptors))
        .sum()
}

fn node(descriptor: RateLimitDescriptor) -> NodeSpec {
    NodeSpec {
        key: Some(descriptor.key),
        value: Some(descriptor.value),
        rate_limit: descriptor.rate_limit.map(limit),
        descriptors: Descriptors::of(descriptor.descriptors.into_iter().map(node)),
        shadow_mode: Some(descriptor.shadow_mode),
        quota_mode: Some(descriptor.quota_mode),
        detailed_metric: Some(descriptor.detailed_metric),
        metadata: descriptor.metadata.map(struct_to_json),
        ..NodeSpec::default()
    }
}

fn limit(policy: RateLimitPolicy) -> LimitSpec {
    LimitSpec {
        name: Some(policy.name),
        requests_per_unit: Some(policy.requests_per_unit.into()),
        unit: unit_from_number(policy.unit),
        unlimited: Some(policy.unlimited),
        replaces: Some(
            policy
                .replaces
                .into_iter()
                .map(|replaced| ReplacesSpec {
                    name: replaced.name,
                })
                .collect(),
        ),
        ..LimitSpec::default()
    }
}
