//! NGINX's `limit_req`, as a file to include in the `http` block.

use super::site::Site;
use crate::algorithm::{Algorithm, Limit};
use crate::connect::{Addresses, Configuration, File};
use crate::model::clock::SECOND;
use crate::simulator::words::decimal;

pub(super) fn limit_req(limit: &Limit, site: &Site) -> Configuration {
    let Addresses { listen, backend } = &site.addresses;
    let key = match &site.header {
        Some(name) => format!("$http_{}", name.to_ascii_lowercase().replace('-', "_")),
        None => "$binary_remote_addr".to_owned(),
    };
    // NGINX refuses `burst=0`.
    let burst = match (limit.capacity - 1, limit.algorithm) {
        (0, _) => String::new(),
        (burst, Algorithm::LeakyBucket) => format!(" burst={burst}"),
        (burst, _) => format!(" burst={burst} nodelay"),
    };
    let ((rate, inexact), capacity) = (rate(limit), limit.capacity);
    let text = format!(
        "# Include this in the http block.
limit_req_zone {key} zone=callers:10m rate={rate};

server {{
    listen {listen};

    location / {{
        # NGINX admits burst + 1 at once, here {capacity}.
        limit_req zone=callers{burst};
        limit_req_status 429;
        proxy_pass http://{backend};
    }}
}}
"
    );
    let notes = inexact
        .into_iter()
        .chain(["Each NGINX counts alone.".to_owned()])
        .collect();
    Configuration {
        files: vec![File {
            name: "limit_req.conf",
            text,
        }],
        notes,
    }
}

/// The nearest rate that is not higher, if there is one, and a note if it differs.
fn rate(limit: &Limit) -> (String, Option<String>) {
    let (per_second, period) = (
        u128::from(limit.count) * u128::from(SECOND),
        u128::from(limit.period.micros()),
    );
    if per_second.is_multiple_of(period) {
        return (format!("{}r/s", per_second / period), None);
    }
    let per_minute = (60 * per_second / period).max(1);
    // NGINX keeps a rate as whole thousandths of a request in each second.
    let thousandths = per_minute * 1_000 / 60;
    let note = (thousandths * period != per_second * 1_000).then(|| {
        let cause = if per_minute * period == 60 * per_second {
            "rounds a rate down to thousandths of a request a second"
        } else {
            "takes only whole requests a second or a minute"
        };
        let actual = decimal(thousandths as f64 * period as f64 / 1e9, 3);
        format!(
            "Not exact: NGINX {cause}, so this refills {actual} per {}, not {}.",
            limit.period, limit.count
        )
    });
    (format!("{per_minute}r/m"), note)
}
