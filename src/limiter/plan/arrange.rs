//! Works out how the charges of one request bear on each other.

use smallvec::SmallVec;

use crate::limiter::request::Request;
use crate::model::Role;
use crate::store::Charge;

/// The indices of some charges.
type Indices = SmallVec<[usize; 8]>;

/// Each charge comes in the group of its descriptor's index. Returns the order in which the charges
/// now stand, if that has changed.
pub(super) fn arrange(charges: &mut Vec<Charge>, request: &Request) -> Option<Vec<usize>> {
    group_quotas_by_backend(charges, request);
    let shares_a_counter = Charge::line_up(charges);
    let mut checks = Indices::new();
    if shares_a_counter {
        checks = spend_once(charges);
    }
    if checks.is_empty() && charges.is_sorted_by_key(|charge| charge.group) {
        return None;
    }

    // A check goes last, so that its status shows the counter with the cost in it.
    let last_groups: Indices = checks.iter().map(|index| charges[*index].group).collect();
    let mut order: Vec<usize> = (0..charges.len()).collect();
    order.sort_by_cached_key(|index| {
        let group = charges[*index].group;
        (last_groups.contains(&group), group)
    });
    *charges = order.iter().map(|index| charges[*index].clone()).collect();
    Some(order)
}

/// Envoy AI Gateway asks about several quotas of each back end, and can use a back end only if all
/// of those have room.
fn group_quotas_by_backend(charges: &mut [Charge], request: &Request) {
    let mut groups = Vec::new();
    for charge in charges
        .iter_mut()
        .filter(|charge| charge.role == Role::Quota)
    {
        let Some(backend) = request.descriptors[charge.group].backend() else {
            continue;
        };
        match groups.iter().find(|(known, _)| *known == backend) {
            Some((_, group)) => charge.group = *group,
            None => groups.push((backend, charge.group)),
        }
    }
}

/// Where overrides put different limits on one counter, they all limit the same usage. So the
/// tightest spends the cost, and the others only check that it fits. Returns those.
///
/// A check is a charge of 0 that needs the same room. For a cost of 5 it has 4 units ahead of it,
/// and asks whether one more remains.
fn spend_once(charges: &mut [Charge]) -> Indices {
    let mut by_counter: Indices = (0..charges.len()).collect();
    by_counter.retain(|index| charges[*index].terms.needs_room() && charges[*index].terms.cost > 0);
    by_counter.sort_by_key(|index| {
        let Charge {
            key, terms, role, ..
        } = &charges[*index];
        (
            *key,
            *role != Role::Enforced,
            terms.limit.count,
            terms.limit.capacity,
        )
    });

    let mut checks = Indices::new();
    for sharing in by_counter.chunk_by(|left, right| charges[*left].key == charges[*right].key) {
        let tightest = &charges[sharing[0]];
        let only_checks = |index: &&usize| {
            let terms = &charges[**index].terms;
            let is_the_same_usage =
                terms.cost == tightest.terms.cost && terms.always == tightest.terms.always;
            tightest.role == Role::Enforced
                && terms.limit != tightest.terms.limit
                && is_the_same_usage
        };
        checks.extend(sharing.iter().filter(only_checks).copied());
    }

    let costs: SmallVec<[u64; 8]> = checks
        .iter()
        .map(|index| std::mem::take(&mut charges[*index].terms.cost))
        .collect();
    Charge::line_up(charges);
    for (index, cost) in checks.iter().zip(costs) {
        // A check needs one unit of its own.
        let ahead = &mut charges[*index].terms.ahead;
        *ahead = (*ahead).max(cost) - 1;
        charges[*index].drop_claim();
    }
    checks
}
