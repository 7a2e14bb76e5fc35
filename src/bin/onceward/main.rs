//! The `onceward` command. Its modules belong to the binary, so they can reach only the library's public API.

#![forbid(unsafe_code)]

mod chaos;
mod cli;
mod demo;
mod support;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
