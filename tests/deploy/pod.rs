//! Does a kubelet's part: starts the binary with a pod's arguments, environment and volumes.
//!
//! Paths move into a temporary folder, and listeners to free loopback ports. Nothing else changes.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::helm::Objects;
use super::tools::{list, named, text, write};
use crate::support::{BINARY, Penstock};

fn container(objects: &Objects) -> &Value {
    &objects.pod()["spec"]["containers"][0]
}

pub fn start(objects: &Objects) -> Penstock {
    let (container, root) = (container(objects), TempDir::new().unwrap());
    assert_eq!(list(&container["command"]), ["/bin/penstock"]);
    mount(objects, root.path());
    let mut command = Command::new(BINARY);
    command.env_clear().args(
        list(&container["args"])
            .iter()
            .map(|argument| relocate(text(argument), root.path())),
    );
    for variable in list(&container["env"]) {
        let secret = &variable["valueFrom"]["secretKeyRef"];
        let value = variable.get("value").unwrap_or_else(|| {
            &objects.get("Secret", text(&secret["name"]))["stringData"][text(&secret["key"])]
        });
        command.env(text(&variable["name"]), relocate(text(value), root.path()));
    }
    for port in list(&container["ports"]) {
        let flag = format!("--{}=:{}", text(&port["name"]), port["containerPort"]);
        assert!(
            list(&container["args"]).contains(&flag.into()),
            "nothing listens on {port}"
        );
    }
    // So that a busy machine degrades no answer.
    Penstock::start(command.env("PENSTOCK_STORE_TIMEOUT", "30s"), root)
}

/// An argument or a variable of a container, as it is outside one.
pub fn relocate(argument: &str, root: &Path) -> String {
    match argument.split_once('=') {
        Some((flag @ ("--grpc" | "--http" | "--admin"), _)) => format!("{flag}=127.0.0.1:0"),
        _ => argument.replace("/etc/", &format!("{}/etc/", root.display())),
    }
}

/// Also updates the volumes of a running pod.
pub fn mount(objects: &Objects, root: &Path) {
    for mount in list(&container(objects)["volumeMounts"]) {
        assert!(
            mount["subPath"].is_null(),
            "the kubelet would never update {mount}"
        );
        let volume = named(&objects.pod()["spec"]["volumes"], &mount["name"]);
        let (source, data) = match volume.get("configMap") {
            Some(source) => (
                source,
                &objects.get("ConfigMap", text(&source["name"]))["data"],
            ),
            None => (
                &volume["secret"],
                &objects.get("Secret", text(&volume["secret"]["secretName"]))["stringData"],
            ),
        };
        let files: Vec<_> = match source.get("items") {
            Some(items) => list(items)
                .iter()
                .map(|item| (text(&item["path"]), &data[text(&item["key"])]))
                .collect(),
            None => data
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, contents)| (&**name, contents))
                .collect(),
        };
        swap_in(&root.join(&text(&mount["mountPath"])[1..]), &files);
    }
}

/// The kubelet's layout: each file links through `..data`, which is swapped at once.
fn swap_in(folder: &Path, files: &[(&str, &Value)]) {
    std::fs::create_dir_all(folder).unwrap();
    let version = TempDir::with_prefix_in("..", folder).unwrap().keep();
    files
        .iter()
        .for_each(|(name, contents)| write(&version.join(name), text(contents)));
    symlink(version, folder.join("..data_tmp")).unwrap();
    std::fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for (name, _) in files.iter().filter(|(name, _)| !folder.join(name).exists()) {
        symlink(Path::new("..data").join(name), folder.join(name)).unwrap();
    }
    let links = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    links
        .filter(|link| !link.exists())
        .for_each(|dangling| std::fs::remove_file(dangling).unwrap());
}

/// Whether the startup, liveness and readiness probes pass.
pub async fn probes(objects: &Objects, penstock: &Penstock) -> Vec<bool> {
    let mut passed = Vec::new();
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let request = &container(objects)[probe]["httpGet"];
        assert_eq!(request["port"], "http");
        passed.push(
            penstock
                .get(text(&request["path"]))
                .await
                .status()
                .is_success(),
        );
    }
    passed
}
