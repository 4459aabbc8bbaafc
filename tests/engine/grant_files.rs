//! Files of grants, as people save them.

use crate::grants::Member;

const CLEAN: &str =
    "api_key,plan,set,until,label\nk-1,pro,,,\"Acme, Inc.\"\nk-2,,monthly=900,2027-02-05T00:00Z,\n";

async fn import(member: &Member, file: &[u8]) -> Result<u64, String> {
    let imported = member.fleet.import(file.to_vec().into(), None).await;
    imported
        .map(|imported| imported.granted)
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_usual_ways_to_save_a_file_grant_the_same() {
    let files = [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,,,,\n"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(", ", " ").replace(',', "\t"),
        CLEAN.replace("api_key,plan", "API Key, Plan ").replace("pro", "Pro"),
        CLEAN.replace("2027-02-05T00:00Z", "5 Feb 2027"),
        CLEAN.replace("2027-02-05T00:00Z", "2027-02-05 01:00:00+01:00"),
        format!("\u{feff}{CLEAN}"),
        format!("Customers, January\n\n{CLEAN}"),
        format!("[Draft] Customers, plan, 2027\n{CLEAN}k-3,,,,\n"),
        CLEAN.replace("k-1", "k-1\u{a0}"),
        "caller,plan,set,until\napi_key=k-1,pro,,\napi_key=k-2,,monthly=900,2027-02-05".to_owned(),
        r#"{"api_key": "k-1", "plan": "pro", "until": null}

{"domain": "test", "entries": [{"key": "api_key", "value": "k-2"}], "set": {"monthly": 900}, "until": 1801785600}"#.to_owned(),
    ];
    for file in files {
        let member = Member::new(None).await;
        assert_eq!(import(&member, file.as_bytes()).await, Ok(2), "{file:?}");
        assert_eq!(member.granted("api_key=k-1"), ["plan pro"], "{file:?}");
        assert_eq!(
            member.granted("api_key=k-2"),
            ["monthly set to 900 until 2027-02-05T00:00:00Z"],
            "{file:?}"
        );
    }
}

#[tokio::test]
async fn a_bad_line_is_named_without_its_secret_and_nothing_changes() {
    let cases: [(&[u8], &str); 7] = [
        (b"secret,gold,,,", "there is no plan `gold`"),
        (b"secret,,monthly=1.500,,", "plain digits"),
        (b"secret,pro,,05/02/2027,", "with the year first"),
        (b"secret,pro,,,Caf\xe9", "not UTF-8"),
        (b"1.23457E+15,pro,,,", "as a spreadsheet shortens it"),
        (b",pro,,,", "names no caller"),
        (
            b"k-1,free,,,",
            "an earlier line gives the same caller `plan pro`",
        ),
    ];
    let member = Member::new(None).await;
    for (line, cause) in cases {
        let error = import(&member, &[CLEAN.as_bytes(), line].concat())
            .await
            .unwrap_err();
        assert!(
            error.starts_with("line 4: ") && error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
        assert_eq!(member.capacity("api_key=k-1"), 10);
    }
    let misspelt = import(&member, CLEAN.replace("until", "untill").as_bytes())
        .await
        .unwrap_err();
    assert!(
        misspelt.starts_with("line 1: ") && misspelt.contains("did you mean `until`?"),
        "{misspelt}"
    );
}

#[tokio::test]
async fn a_file_that_would_be_misread_is_refused() {
    let member = Member::new(None).await;
    for (file, cause) in [
        ("k-0,pro\napi_key,plan\nk-1,pro", "line 1: it is no title"),
        (
            "api_key,label\nk-1,Ann\nTotal,1",
            "line 3: it looks like a spreadsheet's sum",
        ),
        (
            "\"api_key\": \"k-0\"}\n{\"api_key\": \"k-1\", \"plan\": \"pro\"}",
            "line 1: it is no title",
        ),
        (
            "api_key,plan,plan\nk-1,pro,free",
            "two columns are named `plan`",
        ),
        (
            "api_key,block,allow\nk-1,yes,yes",
            "both blocked and allowed",
        ),
        ("api_key,block\n#3f9a1c2e,yes", "is a fingerprint"),
        ("tenant,block\n198.51.100.0/33,yes", "prefix is too long"),
        (
            r#"{"api_key": 123456789012345678901234, "plan": "pro"}"#,
            "put it in quotes",
        ),
    ] {
        let error = import(&member, file.as_bytes()).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn one_caller_may_have_several_lines_that_end_at_different_times() {
    let member = Member::new(None).await;
    let file = "api_key,plan,until,label\nk-1,tokyo,2027-03-01,Acme\nk-1,pro,2027-06-01,Acme";
    assert_eq!(import(&member, file.as_bytes()).await, Ok(2));
    assert_eq!(member.capacity("api_key=k-1"), 10);
    member.advance(100 * 24 * 60 * crate::rig::MINUTE);
    assert_eq!(member.capacity("api_key=k-1"), 50);
}
