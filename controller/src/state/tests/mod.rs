//! The state machine, driven by the real planner.

mod commands;
mod host;
mod lab;
mod operators;
mod random;
