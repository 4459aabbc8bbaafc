//! The text formats that are known without `--log-format`.

use super::template::Template;

/// Each has its name, its title and its format string. Where a line fits several, the first wins.
const PRESETS: [(&str, &str, &str); 7] = [
    (
        "istio",
        "Istio's access log",
        concat!(
            r#"[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" %RESPONSE_CODE% "#,
            r#"%RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "#,
            r#""%UPSTREAM_TRANSPORT_FAILURE_REASON%" %BYTES_RECEIVED% %BYTES_SENT% %DURATION% "#,
            r#"%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "#,
            r#""%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%" %UPSTREAM_CLUSTER% "#,
            r#"%UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% "#,
            r#"%REQUESTED_SERVER_NAME% %ROUTE_NAME%"#,
        ),
    ),
    (
        "envoy",
        "Envoy's access log",
        concat!(
            r#"[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" %RESPONSE_CODE% "#,
            r#"%RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "#,
            r#""%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "#,
            r#""%UPSTREAM_HOST%""#,
        ),
    ),
    (
        "alb",
        "the access log of an AWS load balancer",
        concat!(
            r#"$request_type $time $elb $client_and_port $target $request_processing_time $target_processing_time "#,
            r#"$response_processing_time $status $target_status_code $bytes_received $bytes_sent "$request" "#,
            r#""$user_agent" $ssl_cipher $ssl_protocol $target_group_arn "$trace_id" "$domain_name" "#,
            r#""$chosen_cert_arn" $matched_rule_priority $request_creation_time "$actions_executed""#,
        ),
    ),
    (
        "main",
        "NGINX's main log",
        r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" "$http_x_forwarded_for""#,
    ),
    (
        "combined",
        "a combined log of NGINX or Apache",
        r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#,
    ),
    (
        "vhost_combined",
        "a combined log of Apache, with hosts",
        r#"$host:$server_port $remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#,
    ),
    (
        "common",
        "a common log of NGINX or Apache",
        r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent"#,
    ),
];

pub(super) fn all() -> Vec<Template> {
    PRESETS
        .iter()
        .filter_map(|(_, title, format)| Template::new(title, format).ok())
        .collect()
}

pub(super) fn named_or_written(text: &str) -> Result<Template, &'static str> {
    match PRESETS
        .iter()
        .find(|(name, ..)| name.eq_ignore_ascii_case(text))
    {
        Some((_, title, format)) => Template::new(title, format),
        None => Template::new("--log-format says", text),
    }
}
