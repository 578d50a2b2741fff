//! Compiles and runs the Rust code of the README and the book as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(#[doc = include_str!(concat!("../", $path))] mod $name {})+
    };
}

pages! {
    readme: "README.md",
    collectives: "book/src/collectives.md",
    cores: "book/src/cores.md",
    embedding: "book/src/embedding.md",
    files: "book/src/files.md",
    first_run: "book/src/first-run.md",
    loops: "book/src/loops.md",
    messages: "book/src/messages.md",
    mixed_architectures: "book/src/mixed-architectures.md",
    report: "book/src/report.md",
    solvers: "book/src/solvers.md",
    splitting: "book/src/splitting.md",
    testing: "book/src/testing.md",
    troubleshooting: "book/src/troubleshooting.md",
}
