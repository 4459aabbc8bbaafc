//! The web console: its files, which are part of the binary, and the simulator behind it.

mod background;
mod simulator;

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

use crate::simulator::document::THEME;

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! page_file {
    ($name:literal, $kind:expr) => {
        (
            concat!("/", $name),
            $kind,
            include_str!(concat!("page/", $name)),
        )
    };
}

/// Path, content type and contents.
const FILES: [(&str, &str, &str); 19] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    ),
    ("/theme.css", CSS, THEME),
    page_file!("console.css", CSS),
    page_file!("icon.svg", "image/svg+xml"),
    page_file!("actions.js", SCRIPT),
    page_file!("api.js", SCRIPT),
    page_file!("caller.js", SCRIPT),
    page_file!("chart.js", SCRIPT),
    page_file!("compare.js", SCRIPT),
    page_file!("dom.js", SCRIPT),
    page_file!("export.js", SCRIPT),
    page_file!("fleet.js", SCRIPT),
    page_file!("live.js", SCRIPT),
    page_file!("main.js", SCRIPT),
    page_file!("playground.js", SCRIPT),
    page_file!("search.js", SCRIPT),
    page_file!("standing.js", SCRIPT),
    page_file!("timeline.js", SCRIPT),
    page_file!("usage.js", SCRIPT),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES
        .into_iter()
        .fold(simulator::routes(), |routes, (path, kind, contents)| {
            routes.route(path, get(([(CONTENT_TYPE, kind)], contents)))
        })
}
