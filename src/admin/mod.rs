//! The admin port: the web console, and the API behind it and the commands.

pub(crate) mod api;
mod console;
mod guard;
mod problem;
mod routes;
mod settings;

pub(crate) use routes::routes;
pub(crate) use settings::AdminSettings;
