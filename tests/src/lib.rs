//! Fixtures that the test suites share.

#![expect(clippy::missing_panics_doc, reason = "a fixture fails its test by panicking")]

mod logs;
mod process;
mod runs;

pub use logs::Logs;
pub use process::{child, is_child, isolated};
pub use runs::{Gate, Runs, eventually};

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme: "README.md",
        concurrency: "docs/concurrency.md",
        keys: "docs/keys.md",
        options: "docs/options.md",
        runtime: "docs/runtime.md",
    }
}
