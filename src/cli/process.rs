//! Child processes of this program that cannot outlive their parent.

/// The child's half of the bargain. The parent holds the other end of standard input and never writes to it, so the
/// read ends only when the parent is gone, however it went.
pub fn exit_with_parent() {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(1);
    });
}
