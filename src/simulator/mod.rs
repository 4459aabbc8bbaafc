//! Runs the algorithms on made-up or recorded traffic, on state of its own.
