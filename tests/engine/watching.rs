//! When a changed policy is loaded, counted in polls.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use penstock::policy::{Defaults, Source, Watcher};

use crate::rig::policy_text;

fn text(rules: usize) -> String {
    let rules: Vec<_> = (0..rules)
        .map(|index| format!("{{key: k{index}, rate_limit: {{unlimited: true}}}}"))
        .collect();
    policy_text(&rules.iter().map(String::as_str).collect::<Vec<_>>())
}

fn watch(path: &Path) -> Watcher {
    let mut watcher = Watcher::new(Source::new(path), Defaults::default());
    assert_eq!(watcher.load().policy.unwrap().rule_count(), 1);
    watcher
}

/// The rule counts of what is loaded in the polls of one second; `None` for a policy that is
/// refused.
fn loads_in_a_second(watcher: &mut Watcher) -> Vec<Option<usize>> {
    let polls = Duration::from_secs(1).as_millis() / Watcher::INTERVAL.as_millis();
    (0..polls)
        .filter_map(|_| watcher.poll())
        .map(|loaded| loaded.policy.map(|policy| policy.rule_count()))
        .collect()
}

#[test]
fn an_edit_or_a_rename_is_loaded_once_and_only_when_it_has_settled() {
    let folder = tempfile::tempdir().unwrap();
    let (file, next) = (
        folder.path().join("policy.yaml"),
        folder.path().join("next"),
    );
    fs::write(&file, text(1)).unwrap();
    let mut watcher = watch(&file);
    assert_eq!(loads_in_a_second(&mut watcher), []);

    for written_so_far in 2..=5 {
        fs::write(&file, text(written_so_far)).unwrap();
        assert!((0..3).all(|_| watcher.poll().is_none()));
    }
    assert_eq!(loads_in_a_second(&mut watcher), [Some(5)]);

    fs::write(&next, text(6)).unwrap();
    fs::rename(&next, &file).unwrap();
    assert_eq!(loads_in_a_second(&mut watcher), [Some(6)]);

    fs::remove_file(&file).unwrap();
    assert_eq!(loads_in_a_second(&mut watcher), [None]);
    assert_eq!(loads_in_a_second(&mut watcher), []);
}

#[test]
fn a_mounted_config_map_is_loaded_once_and_its_swap_is_seen() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |dated: &str, rules| {
        fs::create_dir(at(dated)).unwrap();
        fs::write(at(dated).join("rl.yaml"), text(rules)).unwrap();
        symlink(dated, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..2027_01_01", 1);
    symlink("..data/rl.yaml", at("rl.yaml")).unwrap();
    let mut watchers = [watch(folder.path()), watch(&at("rl.yaml"))];
    publish("..2027_01_02", 2);
    assert_eq!(watchers.each_mut().map(loads_in_a_second), [[Some(2)]; 2]);
}
