//! Speaks the protocol on its standard input and output.

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => gaplab_engine::serve(),
        ["--schema"] => {
            println!("{}", gaplab_protocol::schema::export());
            Ok(())
        }
        ["--write-dpdk-shim", path] => write_dpdk_shim(path),
        _ => {
            eprintln!("The `gaplab` command starts this program; you need not.");
            eprintln!("usage: gaplab-engine [--schema | --write-dpdk-shim FILE]");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn write_dpdk_shim(path: &str) -> gaplab_driver::Result<()> {
    use gaplab_driver::Context;
    let shim = gaplab_driver::compiled_shim()?;
    std::fs::copy(&shim.path, path).map(drop).context(format_args!("write {path}"))
}
