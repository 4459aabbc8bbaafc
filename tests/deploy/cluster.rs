//! A real kube-apiserver on etcd. It has no nodes, so it stores pods and runs none.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::helm::{CHART, Objects, helm_on};
use super::tools::{list, path, succeed, write};
use crate::support::{Output, Pki, Process, free_port, wait_for_port, wait_until};

pub struct Cluster {
    _processes: [Process; 2],
    kubeconfig: String,
    files: (TempDir, Pki),
}

impl Cluster {
    /// With a namespace `penstock` under Pod Security `restricted`.
    pub fn start() -> Self {
        let (folder, pki) = (TempDir::new().unwrap(), Pki::new());
        let file = |name| folder.path().join(name).display().to_string();
        let (etcd_port, port, (certificate, key)) =
            (free_port(), free_port(), pki.issue("127.0.0.1"));
        let [clients, peers] =
            [etcd_port, free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Process::spawn(Command::new("etcd").args([
            format!("--data-dir={}", file("etcd")),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
        ]));
        wait_for_port(&mut etcd, etcd_port);

        let token = format!("{:x}", fastrand::u128(..));
        write(
            file("tokens").as_ref(),
            format!("{token},admin,admin,system:masters\n"),
        );
        let mut server = Process::spawn(
            Command::new("kube-apiserver")
                .args([
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    "--endpoint-reconciler-type=none",
                ])
                .args([
                    "--service-cluster-ip-range=10.96.0.0/24",
                    "--service-account-issuer=https://127.0.0.1",
                ])
                // No controller runs to create the default account.
                .arg("--disable-admission-plugins=ServiceAccount")
                .args([
                    format!("--etcd-servers={clients}"),
                    format!("--secure-port={port}"),
                    format!("--token-auth-file={}", file("tokens")),
                    format!("--tls-cert-file={certificate}"),
                    format!("--tls-private-key-file={key}"),
                    format!("--service-account-key-file={certificate}"),
                    format!("--service-account-signing-key-file={key}"),
                ]),
        );
        wait_for_port(&mut server, port);
        let address = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": pki.ca()});
        let (kubeconfig, settings) = (
            file("kubeconfig"),
            json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "test",
                "clusters": [{"name": "test", "cluster": address}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "penstock"}}],
            }),
        );
        write(kubeconfig.as_ref(), settings.to_string());

        let cluster = Self {
            _processes: [server, etcd],
            kubeconfig,
            files: (folder, pki),
        };
        wait_until("the API server is ready", || {
            Output::from(cluster.kubectl().args(["get", "--raw=/readyz"])).code == 0
        });
        succeed(cluster.kubectl().args(["create", "namespace", "penstock"]));
        let modes =
            ["enforce", "warn"].map(|mode| format!("pod-security.kubernetes.io/{mode}=restricted"));
        succeed(
            cluster
                .kubectl()
                .args(["label", "namespace", "penstock"])
                .args(modes),
        );
        cluster
    }

    fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command
            .args(["--kubeconfig", &self.kubeconfig, "--warnings-as-errors"])
            .env("HOME", self.files.0.path());
        command
    }

    /// An unknown field or a warning fails it.
    pub fn create(&self, objects: &[Value], dry_run: bool) -> Output {
        let file = NamedTempFile::new().unwrap();
        write(
            file.path(),
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        let mut command = self.kubectl();
        command
            .args(["create", "--validate=strict"])
            .args(dry_run.then_some("--dry-run=server"));
        command.arg("--filename").arg(file.path()).into()
    }

    /// Lets in objects of one of the Prometheus Operator's kinds, whatever their `spec`.
    pub fn define(&self, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.monitoring.coreos.com");
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {
                "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        });
        assert_eq!(self.create(&[definition], false).stderr, "");
        wait_until("the kind is served", || {
            Output::from(self.kubectl().args(["get", &name])).code == 0
        });
    }

    /// Installs or upgrades the release from a chart's folder, with further flags for Helm.
    pub fn upgrade(&self, chart: &Path, flags: &[&str], values: &Value) -> Output {
        let mut arguments = vec!["upgrade", "--install", "--kubeconfig", &self.kubeconfig];
        arguments.extend(flags);
        arguments.push("penstock");
        helm_on(chart, &arguments, values)
    }

    pub fn try_install(&self, values: &Value) -> Output {
        self.upgrade(&path(CHART), &[], values)
    }

    /// Installs or upgrades the release, and returns what the server then holds.
    #[track_caller]
    pub fn install(&self, values: &Value) -> Objects {
        let output = self.try_install(values);
        assert_eq!((output.code, &*output.stderr), (0, ""));
        self.stored()
    }

    pub fn stored(&self) -> Objects {
        let kinds = "deployments,configmaps,serviceaccounts";
        let stored = succeed(self.kubectl().args(["get", kinds, "--output=json"])).json();
        Objects(list(&stored["items"]).to_vec())
    }
}
