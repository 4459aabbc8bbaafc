//! Passwords, ACL users, TLS and Unix sockets toward Redis.

use crate::support::{Penstock, Pki, Redis, eventually, free_port};
use crate::yearly;

/// The least that Penstock's user needs, as the manual gives it.
pub const ACL: &str = "~penstock:* +ping +select +eval +evalsha +time +mget +set +del +llen +lrange +lindex +ltrim +rpush +pexpireat +cluster|slots +asking";

/// Under `deny`, a call passes only if Redis decided it.
fn serve(settings: &[(&str, &str)]) -> Penstock {
    let log = "  - {key: log, rate_limit: {unit: year, requests_per_unit: 3, algorithm: sliding_window_log}}";
    Penstock::serve(
        &(yearly(3) + log),
        &[
            settings,
            &[("ON_STORE_FAILURE", "deny"), ("LOG_LEVEL", "trace")],
        ]
        .concat(),
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn an_acl_user_works_and_no_secret_reaches_the_log() {
    assert!(include_str!("../../docs/operations.md").contains(ACL));
    let redis = Redis::with(&format!("user limiter on >hunter@2 {ACL}"));
    let right = serve(&[(
        "REDIS",
        &format!("redis://limiter:hunter%402@{}/5", redis.address()),
    )]);
    assert_eq!(
        [
            right.passing(4, "user", "sk-hunter").await,
            right.passing(4, "log", "sk-hunter").await
        ],
        [3, 3]
    );
    // Besides the two counters, there are the roster of replicas and this replica's report.
    eventually("the keys are in database 5", async || {
        redis
            .query::<String>("INFO keyspace")
            .contains("db5:keys=4")
    })
    .await;

    right.process.wait_for_log("allow its user +info");

    let wrong = serve(&[(
        "REDIS",
        &format!("redis://limiter:hunter3@{}", redis.address()),
    )]);
    assert!(!wrong.passes("user", "sk-hunter").await);
    wrong.process.wait_for_log("WRONGPASS");
    for told in [
        right.process.log(),
        wrong.process.log(),
        right.metrics().await,
    ] {
        assert!(!told.contains("hunter"), "{told}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn the_password_file_is_read_on_each_connect() {
    let (redis, file) = (
        Redis::with(&format!("user limiter on >old {ACL}")),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, "old\n").unwrap();
    let url = format!("redis://limiter@{}", redis.address());
    let penstock = serve(&[
        ("REDIS", &url),
        ("REDIS_LOGIN_PASSWORD_FILE", file.path().to_str().unwrap()),
    ]);
    assert!(penstock.passes("user", "a").await);
    redis.run("ACL SETUSER limiter resetpass >new");
    redis.run("CLIENT KILL USER limiter");
    assert!(!penstock.passes("user", "a").await);
    std::fs::write(&file, "new\r\n").unwrap();
    eventually("the new password is used", async || {
        penstock.passes("user", "a").await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn tls_checks_both_sides_against_a_private_authority() {
    let (pki, stranger, port) = (Pki::new(), Pki::new(), free_port());
    let ((cert, key), (client_cert, client_key), ca) =
        (pki.issue("localhost"), pki.issue("penstock"), pki.ca());
    let _redis = Redis::with(&format!(
        "tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {ca}"
    ));
    let cases = [
        ("localhost", &ca, true, "false", true),
        ("localhost", &ca, false, "false", false),
        ("127.0.0.1", &ca, true, "false", false),
        ("127.0.0.1", &ca, true, "true", true),
        ("127.0.0.1", &stranger.ca(), true, "true", false),
    ];
    for (host, ca, with_identity, skip_name, works) in cases {
        let url = format!("rediss://{host}:{port}");
        let mut settings = vec![
            ("REDIS", &*url),
            ("REDIS_TLS_CA_FILE", ca),
            ("REDIS_TLS_SKIP_HOSTNAME_CHECK", skip_name),
        ];
        settings.extend(
            [
                ("REDIS_TLS_CERT_FILE", &*client_cert),
                ("REDIS_TLS_KEY_FILE", &client_key),
            ]
            .iter()
            .filter(|_| with_identity),
        );
        assert_eq!(
            serve(&settings).passes("user", "a").await,
            works,
            "{settings:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_unix_socket_works() {
    let redis = Redis::with("unixsocket redis.sock");
    redis.run("PING");
    let url = format!("redis+unix://{}/redis.sock", redis.folder.path().display());
    assert_eq!(serve(&[("REDIS", &url)]).passing(4, "user", "a").await, 3);
}
