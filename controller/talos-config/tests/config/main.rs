//! The tests in `talosctl` and `differential` need the real tools; the others need nothing.

mod access;
mod changes;
mod differential;
mod edits;
mod lab;
mod nodes;
mod patches;
mod random;
mod secrets;
mod talosctl;
mod tools;
mod versions;
