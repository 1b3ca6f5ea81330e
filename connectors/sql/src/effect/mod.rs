//! What a change does: worked out for its reviewer, held to that when it runs, and taken back.
//!
//! A statement's [`study`] finds its table and what hangs on it. Its [`survey`] reads the rows that it would touch:
//! once for the preview, and again under locks just before it runs. What differs after that is its [`image`].

mod change;
mod image;
mod insert;
mod preview;
mod reader;
mod restore;
mod study;
mod survey;
mod target;
mod undo;

pub use change::run;
pub use preview::preview;
pub use undo::Undo;
