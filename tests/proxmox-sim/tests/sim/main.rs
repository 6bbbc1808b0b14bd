//! The simulator against the recordings, and against what the source says where they are silent.

mod client;
mod commands;
mod disks;
mod faults;
mod guests;
mod lab;
mod migration;
mod program;
mod replay;
mod requests;
