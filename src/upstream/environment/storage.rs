//! Upstream's variables for Redis.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::variables::Variables;
use crate::model::Secret;
use crate::service::Settings;
use crate::store::redis::{Login, RedisSettings, RedisTls};
use percent_encoding::percent_decode_str;

pub(super) fn storage(variables: &mut Variables, settings: &mut Settings) -> Result<()> {
    if variables.choice("BACKEND_TYPE", &["redis", "memcache"])? == "memcache" {
        bail!(
            "BACKEND_TYPE=memcache is not supported, since memcached cannot decide atomically; use Redis"
        );
    }
    let key_prefix = format!(
        "{}{}",
        variables.text_or("CACHE_KEY_PREFIX", ""),
        settings.store.redis.key_prefix
    );
    // Braces would be taken for the hash tag.
    let key_prefix = key_prefix.replace('{', "(").replace('}', ")");
    let shared = RedisSettings {
        key_prefix,
        ..RedisSettings::default()
    };
    settings.engine.store_timeout = variables
        .duration("REDIS_TIMEOUT")?
        .filter(|time| !time.is_zero())
        .unwrap_or(Duration::from_secs(10));
    // A connection to a read-only server is always replaced.
    variables.flag("REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR")?;
    let mut tls = None;
    settings.store.redis = redis(variables, "REDIS_", "ratelimit", &shared, &mut tls)?;
    if variables.flag("REDIS_PERSECOND")? {
        settings.store.per_second_redis = redis(
            variables,
            "REDIS_PERSECOND_",
            "ratelimitpersecond",
            &shared,
            &mut tls,
        )?;
    }
    Ok(())
}

/// Both deployments use the same TLS files, so `tls` keeps them once they are read.
fn redis(
    variables: &mut Variables,
    prefix: &str,
    socket_name: &str,
    shared: &RedisSettings,
    tls: &mut Option<RedisTls>,
) -> Result<RedisSettings> {
    let name = |name| format!("{prefix}{name}");
    for cloud in ["AWS", "GCP"] {
        let variable = format!("{prefix}{cloud}_IAM_AUTH");
        ensure!(
            !variables.flag(&variable)?,
            "{variable} is not supported; have another process keep `user:token` in a file, and name it in {prefix}AUTH_FILE"
        );
    }
    let mut settings = RedisSettings {
        login: login(variables.text(&name("AUTH"))),
        ..shared.clone()
    };
    settings.login.auth_file = variables.path(&name("AUTH_FILE"));
    ensure!(
        settings.login.auth_file.is_none() || settings.login.password.is_none(),
        "set {prefix}AUTH or {prefix}AUTH_FILE, not both"
    );
    let uses_tls = variables.flag(&name("TLS"))?;
    if uses_tls {
        settings.tls = match tls.take() {
            Some(files) => files,
            None => RedisTls {
                ca_file: variables.path("REDIS_TLS_CACERT"),
                cert_file: variables.path("REDIS_TLS_CLIENT_CERT"),
                key_file: variables.path("REDIS_TLS_CLIENT_KEY"),
                skip_hostname_check: variables.flag("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")?,
            },
        };
        *tls = Some(settings.tls.clone());
    }
    let scheme = if uses_tls { "rediss" } else { "redis" };
    let given = variables.text_or(
        &name("URL"),
        &format!("/var/run/nutcracker/{socket_name}.sock"),
    );
    let place = given.replace("rediss://", "").replace("redis://", "");
    let over_tcp =
        variables.choice(&name("SOCKET_TYPE"), &["unix", "tcp", "tcp4", "tcp6"])? != "unix";
    let url = match variables.choice(&name("TYPE"), &["single", "sentinel", "cluster"])? {
        "cluster" => format!("{scheme}+cluster://{place}"),
        "sentinel" => {
            let parts = place.split_once(',');
            let (primary, sentinels) = parts.with_context(|| {
                format!("{prefix}URL must be like mymaster,host:26379,host:26379")
            })?;
            let (hosts, auth_in_url) = without_logins(sentinels);
            settings.sentinel_login = login(variables.text(&name("SENTINEL_AUTH")).or(auth_in_url));
            format!("{scheme}+sentinel://{hosts}/{primary}")
        }
        _ if given.starts_with("rediss://") => given,
        _ if over_tcp || place != given => format!("{scheme}://{place}"),
        _ => {
            ensure!(!uses_tls, "{prefix}TLS needs {prefix}SOCKET_TYPE=tcp");
            ensure!(
                place.contains('/') || !place.contains(':'),
                "{prefix}URL is HOST:PORT, which needs {prefix}SOCKET_TYPE=tcp"
            );
            format!("redis+unix://{place}")
        }
    };
    Ok(RedisSettings {
        url: Some(Secret(url)),
        ..settings
    })
}

fn login(auth: Option<String>) -> Login {
    auth.as_deref().map(Login::from_auth).unwrap_or_default()
}

/// Each sentinel may be written as a URL. Returns their hosts, and the first login among them.
fn without_logins(sentinels: &str) -> (String, Option<String>) {
    let mut hosts = Vec::new();
    let mut first_login = None;
    for sentinel in sentinels.split(',') {
        let (login, host) = sentinel.rsplit_once('@').unwrap_or(("", sentinel));
        hosts.push(host.split('/').next().unwrap_or(host));
        if !login.is_empty() {
            first_login.get_or_insert(percent_decode_str(login).decode_utf8_lossy().into_owned());
        }
    }
    (hosts.join(","), first_login)
}
