//! Tells the variables that Kubernetes sets from those that a user does.

/// Kubernetes sets such variables for each Service, whose name may start as our variables do.
pub(crate) fn is_from_kubernetes(name: &str, value: &str) -> bool {
    value.starts_with("tcp://")
        || ["_SERVICE_HOST", "_SERVICE_PORT", "_TCP_", "_UDP"]
            .iter()
            .any(|part| name.contains(part))
}
