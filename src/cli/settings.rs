//! Where settings come from: the defaults, then a file, then `PENSTOCK_*` variables. Flags come
//! last, in `serve`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::{Config, File, FileFormat};
use serde::Deserialize;
use serde_json::Value;

use crate::model::kubernetes::is_from_kubernetes;
use crate::model::text::{nearest, printable, quoted};
use crate::policy::{Loaded, Policy, Source};
use crate::service::Settings;

/// A group may be given as its main setting alone, as the flag of the same name gives it.
const SHORTHANDS: [(&str, &str); 6] = [
    ("policy", "policy.path"),
    ("redis", "redis.url"),
    ("per_second_redis", "per_second_redis.url"),
    ("grpc", "grpc.address"),
    ("http", "http.address"),
    ("admin", "admin.address"),
];

impl Settings {
    /// Every setting by its dotted name, with its default.
    pub fn keys() -> BTreeMap<String, Value> {
        fn gather(name: &str, value: Value, keys: &mut BTreeMap<String, Value>) {
            match value {
                Value::Object(group) if !group.is_empty() => {
                    group
                        .into_iter()
                        .for_each(|(key, value)| gather(&join(name, &key), value, keys));
                }
                value => drop(keys.insert(name.to_owned(), value)),
            }
        }
        let mut keys = BTreeMap::new();
        gather(
            "",
            serde_json::to_value(Self::default()).unwrap_or_default(),
            &mut keys,
        );
        keys
    }

    /// Lays a file and then the variables over these settings.
    ///
    /// Also returns a note for each variable that looks like a misspelt setting. That is no error,
    /// since other programs may use the same prefix.
    pub fn load(
        self,
        file: Option<&Path>,
        environment: &BTreeMap<String, String>,
    ) -> Result<(Self, Vec<String>)> {
        let keys = Self::keys();
        let mut given = Vec::new();
        if let Some(file) = file {
            let read = Config::builder()
                .add_source(File::from(file).format(FileFormat::Yaml))
                .build();
            let values = read
                .and_then(Config::try_deserialize)
                .map_err(anyhow::Error::from);
            values
                .and_then(|values| flatten("", values, &keys, &mut given))
                .with_context(|| file.display().to_string())?;
        }
        let names = SHORTHANDS
            .into_iter()
            .chain(keys.keys().map(|key| (&**key, &**key)));
        let variables: Vec<_> = names
            .map(|(name, key)| (name.replace('.', "_"), key))
            .collect();
        let mut notes = Vec::new();
        for (variable, value) in environment.iter().filter(|(_, value)| !value.is_empty()) {
            let Some(name) = variable
                .strip_prefix("PENSTOCK_")
                .map(|name| name.replace("__", "_").to_lowercase())
            else {
                continue;
            };
            if let Some((_, key)) = variables.iter().find(|(known, _)| *known == name) {
                let value = if keys[*key].is_object() {
                    pairs(value).with_context(|| variable.clone())?
                } else {
                    value.as_str().into()
                };
                given.push(((*key).to_owned(), value));
            } else if name != "config" && !is_from_kubernetes(variable, value) {
                let meant = nearest(&name, variables.iter().map(|(known, _)| &**known));
                let hint =
                    meant.map(|meant| format!("; did you mean PENSTOCK_{}?", meant.to_uppercase()));
                notes.push(format!(
                    "{} is not a setting{}",
                    printable(variable, 80),
                    hint.unwrap_or_default()
                ));
            }
        }
        Ok((self.with(given)?, notes))
    }

    /// Reads each part on its own. Through `flatten`, text would no longer be read as a number or a
    /// flag, and variables are all text.
    fn from_config(config: Config) -> Result<Self, config::ConfigError> {
        Ok(Self {
            defaults: config.clone().try_deserialize()?,
            engine: config.clone().try_deserialize()?,
            store: config.clone().try_deserialize()?,
            service: config.try_deserialize()?,
        })
    }

    fn with(self, given: Vec<(String, Value)>) -> Result<Self> {
        let mut builder = Config::builder().add_source(Config::try_from(&self)?);
        for (key, value) in given {
            let value = as_choice(&key, value)?;
            builder = builder.set_override(key, config::Value::deserialize(value)?)?;
        }
        let settings = Self::from_config(builder.build()?)
            .map_err(|error| anyhow!("a setting is not valid: {error}"))?;
        let zeros = [
            ("store_timeout", settings.engine.store_timeout.is_zero()),
            ("replicas", settings.store.replicas == 0),
            ("connections.max", settings.service.connections.max == 0),
            (
                "memory.max_counters",
                settings.store.memory.max_counters == 0,
            ),
        ];
        zeros
            .into_iter()
            .find(|(_, zero)| *zero)
            .map_or(Ok(settings), |(name, _)| bail!("{name} must be above 0"))
    }
}

/// Loads a policy as a service with this settings file and this environment would.
pub(super) fn load_policy(file: Option<&Path>, policy: &Path) -> Result<Loaded> {
    let (settings, _) = Settings::default().load(file, &environment())?;
    policy_under(&settings, policy)
}

/// For the commands that work with one policy. It may stand inside a manifest or Helm values.
pub(super) fn policy_under(settings: &Settings, path: &Path) -> Result<Loaded> {
    let mut policies = policies_under(settings, path);
    let names: Vec<_> = policies
        .iter()
        .map(|(name, _)| printable(name, 200))
        .collect();
    ensure!(
        names.len() <= 1,
        "{} holds several policies, at {}; give one",
        path.display(),
        names.join(", ")
    );
    let (_, loaded) = policies
        .pop()
        .with_context(|| format!("{} holds no policy", path.display()))?;
    Ok(loaded)
}

pub(super) fn policies_under(settings: &Settings, path: &Path) -> Vec<(String, Loaded)> {
    let source = Source {
        path: path.to_owned(),
        selection: settings.service.policy.read,
    };
    Policy::load_all(&source, &settings.defaults)
}

/// The process's variables, less those that are not text.
pub(crate) fn environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

fn join(group: &str, key: &str) -> String {
    if group.is_empty() {
        key.to_owned()
    } else {
        format!("{group}.{key}")
    }
}

/// Lists a file's values by their dotted names.
fn flatten(
    name: &str,
    value: Value,
    keys: &BTreeMap<String, Value>,
    given: &mut Vec<(String, Value)>,
) -> Result<()> {
    let is_group =
        |name: &str| name.is_empty() || keys.keys().any(|key| key.starts_with(&format!("{name}.")));
    let shorthand = SHORTHANDS.iter().find(|(short, _)| *short == name);
    match (value, shorthand) {
        (Value::Null, _) if keys.contains_key(name) || is_group(name) => {}
        (value, _) if keys.contains_key(name) => {
            given.push((name.to_owned(), as_typed(name, value, &keys[name])?))
        }
        (Value::Object(group), _) if is_group(name) => {
            group
                .into_iter()
                .try_for_each(|(key, value)| flatten(&join(name, &key), value, keys, given))?;
        }
        (value, Some((_, key))) => {
            given.push(((*key).to_owned(), as_typed(name, value, &keys[*key])?))
        }
        _ if is_group(name) => bail!(
            "{} is a group of settings, and takes no value of its own",
            quoted(name)
        ),
        _ if ["domain", "descriptors"].contains(&name) => {
            bail!("this is a policy, not a settings file; pass it with --policy")
        }
        _ => match nearest(name, keys.keys().map(String::as_str)) {
            Some(meant) => bail!("unknown setting {}; did you mean `{meant}`?", quoted(name)),
            None => bail!("unknown setting {}", quoted(name)),
        },
    }
    Ok(())
}

/// Refuses what `config` would convert in silence, such as the password 007 to "7".
fn as_typed(name: &str, value: Value, default: &Value) -> Result<Value> {
    match (&value, default) {
        (Value::Number(_) | Value::Bool(_), Value::String(_) | Value::Null) => {
            bail!("{name} takes text: put it in quotes, or give a time its unit, as in 50ms")
        }
        (Value::Number(_), Value::Bool(_)) => bail!("{name} takes true or false"),
        (Value::Number(_), _) if default.is_u64() && !value.is_u64() => {
            bail!("{name} takes a whole number")
        }
        _ => Ok(value),
    }
}

/// For a setting with a fixed set of values: takes any letter case, and lists the choices, which
/// `config` does not.
fn as_choice(key: &str, value: Value) -> Result<Value> {
    let unknown_choice = |text: &str| {
        let mut settings = serde_json::to_value(Settings::default()).ok()?;
        *settings.pointer_mut(&format!("/{}", key.replace('.', "/")))? = text.into();
        let error = Settings::deserialize(settings).err()?.to_string();
        Some(error.strip_prefix("unknown variant ")?.to_owned())
    };
    let Some(text) = value.as_str().filter(|text| unknown_choice(text).is_some()) else {
        return Ok(value);
    };
    match unknown_choice(&text.to_lowercase()) {
        Some(error) => bail!("{key} cannot be {}", printable(error, 400)),
        None => Ok(text.to_lowercase().into()),
    }
}

fn pairs(text: &str) -> Result<Value> {
    let pairs = text.split(',').map(|pair| {
        pair.split_once('=')
            .map(|(key, value)| (key.trim(), value.trim()))
    });
    pairs
        .collect::<Option<Value>>()
        .context("write it as key=value,key=value")
}
