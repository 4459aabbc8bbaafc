//! Format 1 of grants and of the state file. Every later release must read these bytes, so a failure
//! here calls for a migration.

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock::fleet::StateSettings;
use penstock::grants::{Change, Revocation};
use tempfile::TempDir;

use crate::grants::{Member, block, plan, set};
use crate::rig::{MINUTE, START, costing, retry_after, who};
use crate::support::Redis;

const LIST: &str = "penstock:1{all}grants1";

async fn fill(member: &Member) {
    let customer = Change {
        resets_on: Some(17),
        label: Some("Acme".to_owned()),
        ..plan("pro")
    };
    member.grant("api_key=a", customer).await;
    member
        .grant("api_key=a", set("monthly", 90, Some(START + MINUTE)))
        .await;
    member.grant("address=203.0.113.0/24", block(None)).await;
    member
        .grant(
            "tenant=friend",
            Change {
                allow: true,
                ..Change::default()
            },
        )
        .await;
    member.grant("api_key=gone", plan("pro")).await;
    member
        .fleet
        .revoke(who("api_key=gone"), Revocation::default())
        .await
        .unwrap();
}

async fn assert_filled(member: &Member) {
    let granted = [
        "plan pro",
        "monthly set to 90 until 2027-01-01T00:01:00Z",
        "resets on day 17",
    ];
    assert_eq!(member.granted("api_key=a"), granted);
    assert_eq!(member.passing(1, &["address=203.0.113.9"]).await, 0);
    assert_eq!(member.passing(70, &["tenant=friend"]).await, 70);
    assert_eq!(member.capacity("api_key=gone"), 10);
}

fn decoded(lines: &str) -> Vec<Vec<u8>> {
    lines
        .lines()
        .map(|line| BASE64_STANDARD.decode(line).unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn grants_are_written_and_read_as_pinned() {
    let pinned = decoded(include_str!("../data/grants-1.txt"));
    let redis = Redis::start();
    fill(&Member::new(Some(&redis)).await).await;
    let found: Vec<Vec<u8>> = redis.query(&format!("LRANGE {LIST} 0 -1"));
    let lines: Vec<_> = found
        .iter()
        .map(|element| BASE64_STANDARD.encode(element))
        .collect();
    // Every other element is a mark, which is random.
    assert!(
        found.iter().step_by(2).eq(pinned.iter().step_by(2)),
        "found:\n{}\n",
        lines.join("\n")
    );

    redis.run("FLUSHALL");
    redis
        .try_query::<()>(redis::cmd("RPUSH").arg(LIST).arg(pinned))
        .unwrap();
    assert_filled(&Member::new(Some(&redis)).await).await;
}

fn state_in(folder: &TempDir) -> StateSettings {
    StateSettings {
        file: Some(folder.path().join("state")),
        is_throwaway: false,
    }
}

#[tokio::test]
async fn a_state_file_is_read_as_it_is_written_and_as_it_was_pinned() {
    let folder = TempDir::new().unwrap();
    let state = state_in(&folder);
    let writer = Member::with(None, &state).await;
    fill(&writer).await;
    writer
        .send([costing("api_key=a", 90), costing("tenant=b", 7)])
        .await;
    writer.fleet.leave().await;
    drop(writer);
    let path = state.file.as_ref().unwrap();
    let written = std::fs::read(path).unwrap();
    println!("found:\n{}\n", BASE64_STANDARD.encode(&written));

    for file in [
        written,
        decoded(include_str!("../data/state-1.txt")).concat(),
    ] {
        std::fs::write(path, file).unwrap();
        let reader = Member::with(None, &state).await;
        assert_filled(&reader).await;
        assert_eq!(
            retry_after(&reader.ask(&["api_key=a"]).await),
            16 * 24 * 60 * MINUTE
        );
        assert_eq!(reader.used("tenant=b").await, 7);
    }
}

#[tokio::test]
async fn what_a_crash_cuts_short_is_ignored_and_any_other_damage_stops_the_start() {
    let folder = TempDir::new().unwrap();
    let state = state_in(&folder);
    let path = state.file.as_ref().unwrap();
    let whole = decoded(include_str!("../data/state-1.txt")).concat();
    std::fs::write(path, [&whole[..], b"g\xff\xff"].concat()).unwrap();
    assert_filled(&Member::with(None, &state).await).await;

    let engine = Member::new(None).await.limiter.engine().clone();
    for index in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[index] ^= 4;
        for damaged in [&flipped, &whole[..index]] {
            std::fs::write(path, damaged).unwrap();
            let error = penstock::fleet::Fleet::join(engine.clone(), &state)
                .await
                .err()
                .unwrap();
            assert!(
                format!("{error:#}").starts_with("state.file /"),
                "{error:#}"
            );
            assert_eq!(std::fs::read(path).unwrap(), damaged);
        }
    }
}
