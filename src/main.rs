// In a large fleet the system's allocator took over a third of the CPU. Huge pages are off, since
// they cost memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    outfitter::main()
}
