//! Replicas against a scripted store, on paused time.

mod cases;
mod receipts;
mod schedules;
mod world;
