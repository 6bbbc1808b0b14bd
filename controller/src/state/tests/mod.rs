//! The state machine, driven by the real planner.

mod clusters;
mod commands;
mod handovers;
mod host;
mod lab;
mod moves;
mod okd;
mod operators;
mod order;
mod random;
mod wishes;
