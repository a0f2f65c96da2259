fn main() -> std::process::ExitCode {
    outfitter::main()
}
