//! Replicas against a scripted store, on paused time.

mod cases;
mod schedules;
mod world;
