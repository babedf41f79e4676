//! Names the shared library, and keeps it loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        // Totals must outlive a plug-in that is unloaded, and threads run this library's code when they end.
        Ok("linux") => println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete,-soname,libpmcount.so"),
        Ok("macos") => println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libpmcount.dylib"),
        _ => {}
    }
}
