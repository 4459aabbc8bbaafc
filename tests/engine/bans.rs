//! Bans, and limits in shadow mode beside enforced ones.

use penstock::model::clock::{Micros, SECOND};

use crate::rig::{MINUTE, Rig, costing, retry_after, standing};
use crate::support::Redis;
use penstock::model::Role;

on_both_stores!(
    bans_grow_repeat_their_last_length_and_are_forgotten,
    calls_during_a_ban_neither_extend_it_nor_count,
    only_this_limits_refusals_within_one_period_count,
    a_refused_weight_counts_where_the_limit_does_not_say_what_its_costs_are,
    a_flood_is_banned_after_exactly_so_many_refusals,
    inspect_shows_a_ban_and_reset_lifts_it,
    a_shadow_limit_counts_apart_and_never_refuses,
);

pub const LOGIN: &str = "{key: login, rate_limit: {period: 10s, requests_per_unit: 1, algorithm: sliding_window_log, \
                     ban: {after: 3, for: [1m, 15m], forget_after: 1h}}}";

/// Spends the limit, is refused three times, and returns the last wait.
async fn offend(rig: &Rig) -> Micros {
    assert_eq!(rig.passing(2, &["login"]).await, 1);
    assert_eq!(retry_after(&rig.ask(&["login"]).await), 10 * SECOND);
    retry_after(&rig.ask(&["login"]).await)
}

async fn bans_grow_repeat_their_last_length_and_are_forgotten(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[LOGIN]).await;
    for (length, then_quiet) in [(1, 0), (15, 60 * MINUTE - 1), (15, 60 * MINUTE), (1, 0)] {
        assert_eq!(offend(&rig).await, length * MINUTE);
        rig.advance(length * MINUTE + then_quiet);
    }
}

async fn calls_during_a_ban_neither_extend_it_nor_count(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[LOGIN]).await;
    offend(&rig).await;
    for left in (1..60).rev() {
        rig.advance(SECOND);
        let verdict = rig.ask(&["login"]).await;
        assert_eq!(retry_after(&verdict), left * SECOND);
        assert!(standing(&verdict, 0).exhausted);
    }
    rig.advance(SECOND);
    assert_eq!(offend(&rig).await, 15 * MINUTE);
}

async fn only_this_limits_refusals_within_one_period_count(redis: Option<&Redis>) {
    let closed = "{key: closed, rate_limit: {unit: day, requests_per_unit: 0}}";
    let login = LOGIN.replace("period", "cost: reported, period");
    let rig = Rig::new(redis, &[&login, closed]).await;
    assert_eq!(rig.passing(5, &["login", "closed"]).await, 0);
    for _ in 0..4 {
        assert_eq!(rig.passing(3, &["login"]).await, 1);
        // Nobody waits for the answer to a report.
        rig.send([costing("login", 1)]).await;
        rig.advance(10 * SECOND);
    }
}

async fn a_refused_weight_counts_where_the_limit_does_not_say_what_its_costs_are(
    redis: Option<&Redis>,
) {
    let rig = Rig::new(redis, &[LOGIN]).await;
    for _ in 0..4 {
        rig.send([costing("login", 1)]).await;
    }
    assert_eq!(retry_after(&rig.ask(&["login"]).await), MINUTE);
}

async fn a_flood_is_banned_after_exactly_so_many_refusals(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[&LOGIN.replace("after: 3", "after: 50")]).await;
    assert_eq!(rig.passing(49, &["login"]).await, 1);
    assert_eq!(retry_after(&rig.ask(&["login"]).await), 10 * SECOND);
    assert_eq!(retry_after(&rig.ask(&["login"]).await), MINUTE);
    let calls = redis.map(Redis::script_calls);
    assert_eq!(rig.passing(100, &["login"]).await, 0);
    assert!(redis.map(Redis::script_calls) <= calls.map(|calls| calls + 8));
}

async fn inspect_shows_a_ban_and_reset_lifts_it(redis: Option<&Redis>) {
    let rig = Rig::new(redis, &[LOGIN]).await;
    let look = async || {
        let states = rig.inspect("login").await.unwrap();
        let ban = states[0].ban.unwrap();
        (
            states.len(),
            ban.strikes,
            ban.ends_after,
            states[0].retry_after,
        )
    };
    rig.passing(3, &["login"]).await;
    assert_eq!([look().await, look().await], [(1, 2, 0, 10 * SECOND); 2]);
    rig.ask(&["login"]).await;
    assert_eq!(look().await, (1, 0, MINUTE, MINUTE));
    rig.reset("login").await.unwrap();
    assert_eq!(offend(&rig).await, MINUTE);
}

async fn a_shadow_limit_counts_apart_and_never_refuses(redis: Option<&Redis>) {
    let rule = "{key: team, rate_limits: [\
                {name: trial, unit: day, requests_per_unit: 2, shadow_mode: true, ban: {after: 1, for: 1d}}, \
                {name: plan, unit: day, requests_per_unit: 4}]}";
    let rig = Rig::new(redis, &[rule]).await;
    for (left, shadow) in [(3, None), (2, None), (1, Some("trial")), (0, Some("trial"))] {
        let verdict = rig.ask(&["team"]).await;
        let shown = standing(&verdict, 0);
        assert!(verdict.is_allowed());
        assert_eq!((&*shown.name, shown.remaining), ("plan", left));
        assert_eq!(verdict.shadow_refused_by.as_deref(), shadow);
    }
    assert_eq!(rig.ask(&["team"]).await.refusal.unwrap().rule, "plan");
    let states = rig.inspect("team").await.unwrap();
    let mut used: Vec<_> = states
        .iter()
        .map(|state| (state.of.role == Role::Shadow, state.used))
        .collect();
    used.sort_unstable();
    assert_eq!(used, [(false, 4), (true, 2)]);
}
