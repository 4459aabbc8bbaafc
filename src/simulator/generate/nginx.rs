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
    let nearest = Rate::of(limit);
    let (rate, capacity) = (&nearest.text, limit.capacity);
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
    let notes = nearest
        .note(limit)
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

/// The most that NGINX admits in one period of the limit.
pub(super) fn most_in_a_period(limit: &Limit) -> u128 {
    let refill = Rate::of(limit).thousandths * u128::from(limit.period.micros());
    u128::from(limit.capacity) + refill.div_ceil(1_000 * u128::from(SECOND)) - 1
}

/// The nearest rate that is not higher, if NGINX has one.
struct Rate {
    text: String,
    /// NGINX keeps a rate as whole thousandths of a request in each second.
    thousandths: u128,
    /// Why it differs from the limit's, if it does.
    inexact: Option<&'static str>,
}

impl Rate {
    fn of(limit: &Limit) -> Self {
        let period = u128::from(limit.period.micros());
        let count_in_a_second = u128::from(limit.count) * u128::from(SECOND);
        if count_in_a_second.is_multiple_of(period) {
            let per_second = count_in_a_second / period;
            return Self {
                text: format!("{per_second}r/s"),
                thousandths: 1_000 * per_second,
                inexact: None,
            };
        }
        let per_minute = (60 * count_in_a_second / period).max(1);
        let thousandths = per_minute * 1_000 / 60;
        let cause = if per_minute * period == 60 * count_in_a_second {
            "rounds a rate down to thousandths of a request a second"
        } else {
            "takes only whole requests a second or a minute"
        };
        Self {
            text: format!("{per_minute}r/m"),
            thousandths,
            inexact: (thousandths * period != count_in_a_second * 1_000).then_some(cause),
        }
    }

    fn note(&self, limit: &Limit) -> Option<String> {
        let Limit { count, period, .. } = limit;
        let actual = decimal(self.thousandths as f64 * period.micros() as f64 / 1e9, 3);
        Some(format!(
            "Not exact: NGINX {}, so this refills {actual} per {period}, not {count}.",
            self.inexact?
        ))
    }
}
