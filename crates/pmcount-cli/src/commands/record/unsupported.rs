//! Systems without a recorder.

pub fn run(_: &super::Arguments) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this system offers pmcount no sampling; `report` and `annotate` read recordings made elsewhere")
}
