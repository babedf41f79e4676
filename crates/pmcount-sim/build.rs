//! A program that is not position-independent occupies the addresses that others of its kind, itself included, need
//! as guests. For such builds alone, this makes an engine that is, for the library to embed.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const FIXED_ADDRESS_FLAGS: [&str; 3] = ["relocation-model=static", "relocation-model=dynamic-no-pic", "-no-pie"];

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let (target, flags) = (env::var("TARGET")?, env::var("CARGO_ENCODED_RUSTFLAGS")?);
    let has_engine = target.starts_with("x86_64") && target.contains("linux");
    let mut engine = Vec::new();
    println!("cargo::rerun-if-changed=build.rs");
    if has_engine && FIXED_ADDRESS_FLAGS.iter().any(|flag| flags.contains(flag)) {
        println!("cargo::rerun-if-changed=src");
        match build_engine(&folder.join("package"), &target) {
            Ok(built) => engine = built,
            Err(error) => println!("cargo::warning=only position-independent programs can be simulated: {error}"),
        }
    }
    Ok(fs::write(folder.join("engine"), engine)?)
}

fn build_engine(package: &Path, target: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let library = env::var("CARGO_MANIFEST_DIR")?;
    let manifest = format!(
        "package = {{ name = 'engine', edition = '2024' }}
         bin = [{{ name = 'engine', path = '''{library}/src/bin/pmcount-sim-engine.rs''' }}]
         dependencies.pmcount-sim.path = '''{library}'''
         profile.release = {{ opt-level = 2, strip = true }}
         workspace = {{}}"
    );
    fs::create_dir_all(package)?;
    fs::write(package.join("Cargo.toml"), manifest)?;
    let output = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--offline", "--quiet", "--target", target, "--target-dir", "target"])
        .env("CARGO_ENCODED_RUSTFLAGS", "-Crelocation-model=pic")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .current_dir(package)
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).replace('\n', " ").into());
    }
    Ok(fs::read(package.join("target").join(target).join("release/engine"))?)
}
