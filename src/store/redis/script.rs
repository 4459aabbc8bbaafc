//! The Lua that decides inside Redis.

use std::sync::LazyLock;

pub(super) const SOURCE: &str = concat!(
    include_str!("lua/prelude.lua"),
    include_str!("lua/bucket.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/sliding_counter.lua"),
    include_str!("lua/sliding_log.lua"),
    include_str!("lua/places.lua"),
    include_str!("lua/ban.lua"),
    include_str!("lua/counter.lua"),
    include_str!("lua/claim.lua"),
    include_str!("lua/terms.lua"),
    include_str!("lua/decide.lua"),
    include_str!("lua/save.lua"),
);

pub(super) static SHA: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());
