//! The C API, on [`transom::raw`]. These comments become those of `include/transom.h`.
//!
//! # Safety
//!
//! Every `unsafe` function has the same contract: a pointer that is not null is to as much memory
//! as the other arguments say, for as long as the function's comment says. A handle is an
//! `Option` of a reference or a box, which C sees as a pointer that may be null.
#![expect(non_camel_case_types, reason = "these are the names in C")]
#![expect(clippy::missing_safety_doc, reason = "the crate's comment covers every function")]

mod arguments;
pub mod constants;
pub mod datatype;
pub mod epoch;
pub mod group;
pub mod operation;
pub mod request;
pub mod status;
pub mod window;
