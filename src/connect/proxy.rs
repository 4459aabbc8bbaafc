//! The proxies that a configuration can be written for.

use anyhow::{Result, ensure};

use super::configuration::Configuration;
use super::facts::Facts;
use super::notes;
use super::render::render;
use super::setup::{Setup, WhenDown};
use crate::model::text::{is_made_of, quoted};
use crate::policy::{Domain, Policy};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Proxy {
    Envoy,
    /// An EnvoyFilter for the ingress gateway
    Istio,
    Nginx,
    Caddy,
    Traefik,
    Haproxy,
}

impl Proxy {
    pub(crate) fn connect(
        self,
        policy: &Policy,
        domain: &Domain,
        setup: &Setup,
    ) -> Result<Configuration> {
        ensure!(
            !domain.keys.sequences.is_empty(),
            "the domain {} has no `keys` that say where its values come from; add them like \
             `keys: {{api_key: {{from: \"header:x-api-key\"}}}}`",
            quoted(&domain.name)
        );
        // Proxies differ in what they do to an escape in the URL that they ask at.
        let is_plain = is_made_of(&domain.name, "-_.") && !domain.name.starts_with('.');
        ensure!(
            is_plain || self.asks_over_grpc(),
            "the domain {} must stand in a URL; name it in letters, digits, dots, dashes and underscores",
            quoted(&domain.name)
        );
        let can_let_through = self != Self::Traefik;
        ensure!(
            can_let_through || setup.when_down != Some(WhenDown::Allow),
            "Traefik cannot let requests through while Penstock is down"
        );
        let lets_through = can_let_through && setup.when_down != Some(WhenDown::Deny);
        let facts = Facts::new(policy, domain, setup, lets_through)?;

        let files = self
            .templates()
            .iter()
            .map(|(name, template)| render(name, template, &facts));
        Ok(Configuration {
            files: files.collect::<Result<_>>()?,
            notes: self.notes(policy, domain),
        })
    }

    pub(crate) fn asks_over_grpc(self) -> bool {
        matches!(self, Self::Envoy | Self::Istio)
    }

    /// Each file's name and its template.
    fn templates(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Envoy => &[("envoy.yaml", include_str!("templates/envoy.j2"))],
            Self::Istio => &[("envoy-filter.yaml", include_str!("templates/istio.j2"))],
            Self::Nginx => &[("nginx.conf", include_str!("templates/nginx.j2"))],
            Self::Caddy => &[("Caddyfile", include_str!("templates/caddy.j2"))],
            Self::Traefik => &[
                ("traefik.yaml", include_str!("templates/traefik.j2")),
                ("routes.yaml", include_str!("templates/traefik-routes.j2")),
            ],
            Self::Haproxy => &[
                ("haproxy.cfg", include_str!("templates/haproxy.j2")),
                ("penstock.lua", include_str!("templates/haproxy.lua")),
            ],
        }
    }

    fn notes(self, policy: &Policy, domain: &Domain) -> Vec<String> {
        let mut notes = notes::of_the_policy(domain);
        let name = match self {
            Self::Envoy | Self::Istio => return notes,
            Self::Nginx => "NGINX",
            Self::Caddy => "Caddy",
            Self::Traefik => "Traefik",
            Self::Haproxy => "HAProxy",
        };
        notes.extend(notes::without_late_calls(name, policy, domain));
        if self == Self::Traefik {
            notes.push("Traefik shows the limit's headers only on a refusal.".to_owned());
            notes.push("Traefik refuses every request while Penstock is down.".to_owned());
        }
        notes
    }
}
