//! A video pipeline with no display: OpenGL ES draws a frame, a Vulkan semaphore says when, and CUDA
//! turns it into NV12 for an encoder.
//!
//! `cargo run --features graphics --example egl_to_nv12 -- [PCI-ADDRESS]`

#[cfg(unix)]
mod convert;
#[cfg(unix)]
mod egl;
#[cfg(unix)]
mod vulkan;

#[cfg(unix)]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use gpu_safe::Device;

    // A compositor names its card by its PCI address.
    let best = Device::best()?;
    let device = match std::env::args().nth(1).or_else(|| best.pci_bus_id()) {
        Some(address) => Device::by_pci_bus_id(&address)?,
        None => best,
    };
    println!("{}", convert::run(&device)?);
    Ok(())
}

#[cfg(not(unix))]
fn main() {
    println!("skipped: this example shares semaphores through file descriptors");
}
