//! Compiles the shim against this machine's DPDK, once, into the user's cache.
//!
//! Doing it here and not when gaplab is built lets one engine serve any DPDK release, or none.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::layout;
use crate::{Context, Result, fail, refuse};

const SOURCE: &str = include_str!("shim.c");
/// Names a compiled shim, for hosts that have DPDK's libraries but no compiler.
const PREBUILT: &str = "GAPLAB_DPDK_SHIM";

/// A compiled shim. One that could not be cached goes away with this.
pub struct CompiledShim {
    pub path: PathBuf,
    _scratch: Option<TempDir>,
}

fn pkg_config(arguments: &[&str]) -> Option<String> {
    let output = Command::new("pkg-config").args(arguments).arg("libdpdk").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn dpdk_version() -> Option<String> {
    pkg_config(&["--modversion"])
}

fn cache_folder() -> Option<PathBuf> {
    let home = || Some(Path::new(&std::env::var_os("HOME")?).join(".cache"));
    Some(std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home)?.join("gaplab"))
}

pub fn compiled_shim() -> Result<CompiledShim> {
    if let Some(path) = std::env::var_os(PREBUILT) {
        return Ok(CompiledShim { path: path.into(), _scratch: None });
    }
    let Some(version) = dpdk_version() else {
        return refuse!(
            "DPDK is not installed: run `sudo apt install libdpdk-dev gcc pkg-config`, or use a \
             packet: port."
        );
    };
    let release: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    if release[..] < [22, 11][..] {
        return refuse!("DPDK {version} is too old: install 22.11 or later.");
    }
    let source = format!("{SOURCE}\n{}", layout::assertions());
    let name = format!("dpdk-{version}-shim-{:08x}.so", crc32fast::hash(source.as_bytes()));
    let cache = cache_folder();
    if let Some(path) = cache.as_ref().map(|cache| cache.join(&name)).filter(|path| path.exists()) {
        return Ok(CompiledShim { path, _scratch: None });
    }
    let in_cache = cache.and_then(|cache| {
        fs::create_dir_all(&cache).ok()?;
        Some((TempDir::new_in(&cache).ok()?, cache.join(&name)))
    });
    if let Some((scratch, path)) = in_cache {
        fs::rename(compile(&source, scratch.path())?, &path).context("store the DPDK shim")?;
        return Ok(CompiledShim { path, _scratch: None });
    }
    let scratch = TempDir::new().context("make a folder for the DPDK shim")?;
    Ok(CompiledShim { path: compile(&source, scratch.path())?, _scratch: Some(scratch) })
}

fn compile(source: &str, folder: &Path) -> Result<PathBuf> {
    let (source_file, library) = (folder.join("shim.c"), folder.join("shim.so"));
    fs::write(&source_file, source).context("write the DPDK shim")?;
    let flags = pkg_config(&["--cflags", "--libs"]).unwrap_or_default();
    let mut compiler = Command::new("cc");
    compiler.args(["-O3", "-shared", "-fPIC", "-o"]).args([&library, &source_file]);
    let Ok(output) = compiler.args(flags.split_whitespace()).output() else {
        return refuse!("Using DPDK needs a C compiler once: run `sudo apt install gcc`.");
    };
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        let cause = log.lines().find(|line| line.contains("error")).unwrap_or(log.trim());
        return fail!("The DPDK shim does not compile against this DPDK: {cause}");
    }
    Ok(library)
}
