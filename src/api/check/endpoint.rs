//! Answers one call to `/check` or `/auth`.

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::Body;
use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::described::Described;
use crate::api::decider::{CallError, Decider};
use crate::api::plain_http::{self, HttpResponse, Problem};
use crate::api::response::Code;
use crate::limiter::{CallResult, Request, Undecided};
use crate::model::text::quoted;

type Counted = SmallVec<[(HeaderName, HeaderValue); 2]>;

/// `domain` is as it stands in the URL.
pub(in crate::api) async fn answer(
    decider: &Arc<Decider>,
    domain: &str,
    described: Described<'_>,
    refusal: StatusCode,
) -> HttpResponse {
    let answer = async {
        let (request, counted) = read(decider, domain, &described)?;
        let timeout = described
            .timeout()
            .map(|timeout| timeout.max(decider.limiter.least_timeout()));
        let response = plain_http::decide(decider, request, described.headers, timeout).await?;
        let mut head = plain_http::head(&response, refusal);
        // Of a repeated header, the proxy can so give its back end only the value that was counted.
        // A refusal goes to the caller, who may not know that value.
        for (name, value) in counted
            .into_iter()
            .filter(|_| response.overall_code == Code::Ok)
        {
            head = head.header(name, value);
        }
        head.body(Body::empty()).map_err(Problem::internal)
    };
    answer.await.unwrap_or_else(Problem::into_response)
}

fn read(
    decider: &Decider,
    domain: &str,
    described: &Described,
) -> Result<(Request, Counted), CallError> {
    let policy = decider.limiter.engine().policy();
    if policy.is_pending() {
        decider.limiter.count_call(CallResult::NoPolicy);
        return Err(Undecided::NoPolicy.into());
    }
    let name: Cow<[u8]> = percent_decode_str(domain).into();
    let Some(domain) = policy.domain(&name) else {
        let reason = format!(
            "the policy has no domain {}; ask at /check/DOMAIN",
            quoted(name)
        );
        return Err(decider.invalid(reason));
    };
    if domain.keys.sequences.is_empty() {
        let reason = format!(
            "the domain {} has no `keys` that say where its values come from",
            quoted(name)
        );
        return Err(decider.invalid(reason));
    }
    let descriptors = described
        .descriptors(&domain.keys)
        .map_err(|lack| decider.invalid(lack.to_string()))?;
    let request = Request {
        domain: name.into_owned().into(),
        descriptors,
        cost: 0,
    };
    let first_value =
        |name: &HeaderName| Some((name.clone(), described.headers.get(name)?.clone()));
    Ok((
        request,
        domain.keys.headers.iter().filter_map(first_value).collect(),
    ))
}
