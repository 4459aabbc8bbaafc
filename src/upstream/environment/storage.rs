//! Upstream's variables for Redis.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::variables::Variables;
use crate::model::Secret;
use crate::service::Settings;
use crate::store::redis::{Login, RedisSettings, RedisTls};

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
    let mut settings = RedisSettings {
        login: login(variables.text(&name("AUTH"))),
        ..shared.clone()
    };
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
            settings.sentinel_login = login(variables.text(&name("SENTINEL_AUTH")));
            format!("{scheme}+sentinel://{sentinels}/{primary}")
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

/// `password`, or `user:password`.
fn login(auth: Option<String>) -> Login {
    let Some(auth) = auth else {
        return Login::default();
    };
    let (username, password) = auth
        .split_once(':')
        .map_or((None, &*auth), |(user, password)| (Some(user), password));
    let username = username.filter(|name| !name.is_empty()).map(str::to_owned);
    Login {
        username,
        password: Some(Secret(password.to_owned())),
        password_file: None,
    }
}
