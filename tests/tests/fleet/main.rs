//! Steading at a fleet's size, at rest, and over many applies. `asking` is a test; the others are benchmarks of
//! `tests/run bench`, which print their figures beside their targets and assert no times.

mod asking;
mod endurance;
mod fleet;
mod footprint;
mod idle;
mod platform;
mod scale;
