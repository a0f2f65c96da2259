//! Coverage-guided fuzzing of what reads users' text and servers' answers; `hack/fuzz.sh` runs it.
//! `$SUBJECT` says which reader.
//!
//! The modules are compiled into this program, so that they are instrumented and need not be
//! public.

#![no_main]
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]
#![allow(unused, reason = "only the readers are called")]
#![allow(clippy::duplicate_mod, reason = "that is the way to a private reader")]

mod subjects;

#[path = "../../src/api/mod.rs"]
mod api;
#[path = "../../src/apply/mod.rs"]
mod apply;
#[path = "../../src/client/mod.rs"]
mod client;
#[path = "../../src/payload/mod.rs"]
mod payload;
#[path = "../../src/runtime/mod.rs"]
mod runtime;
#[path = "../../src/sources/mod.rs"]
mod sources;
#[path = "../../src/targets/mod.rs"]
mod targets;
#[path = "../../src/telemetry/mod.rs"]
mod telemetry;

// These readers are private to their folders, so they are named here, with what they import.
#[path = "../../src/functions"]
mod functions {
    pub mod grpc {
        pub mod address;
        pub mod convert;
        pub mod json;
        pub mod messages;
    }
    #[path = "kcl/modules/address.rs"]
    pub mod module_address;
    mod protocol;
    pub use protocol::*;
    pub const ENDPOINT_ANNOTATION: &str = "";
}
#[path = "../../src/sources/origins"]
mod origins {
    pub mod files;
    pub mod index;
    mod limits;
    pub use crate::sources::origins::FetchError;
}
#[path = "../../src/cli/lint/placeholders.rs"]
mod placeholders;
#[path = "../../src/cli/migrate/chart_proxy/values_template.rs"]
mod values_template;

use std::sync::LazyLock;

macro_rules! pattern {
    ($source:expr) => {
        std::sync::LazyLock::new(|| regex::Regex::new($source).unwrap())
    };
}
use pattern;

static SUBJECT: LazyLock<fn(&[u8])> =
    LazyLock::new(|| subjects::named(&std::env::var("SUBJECT").unwrap()).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| SUBJECT(bytes));
