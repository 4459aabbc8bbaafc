//! The Lua that decides inside Redis.
//!
//! Redis makes every function and table of a script anew on each call, and a small batch would
//! spend most of its time on that. So an algorithm is made only if the batch uses it, and the
//! second pass only once a request needs it. Even a variable that a function shares with its
//! surroundings has a cost, so the second pass stands first, where there are none to share.

use std::sync::LazyLock;

pub(super) const SOURCE: &str = concat!(
    include_str!("lua/record.lua"),
    include_str!("lua/conclude.lua"),
    include_str!("lua/prelude.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/sliding_counter.lua"),
    include_str!("lua/sliding_log.lua"),
    include_str!("lua/places.lua"),
    include_str!("lua/ban.lua"),
    include_str!("lua/read.lua"),
    include_str!("lua/claim.lua"),
    include_str!("lua/decide.lua"),
    include_str!("lua/save.lua"),
);

pub(super) static SHA: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());
