//! Tests through the crate's public interface, built as one program.

mod first_boot;
mod folder;
mod limits;
mod messages;
mod properties;
mod rules;
mod schema;
