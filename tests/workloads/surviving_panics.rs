// Catches panics and takes backtraces within calls that then return.
use std::{backtrace::Backtrace, hint::black_box, panic};

#[inline(never)]
fn fails(round: usize) {
    assert!(black_box(round) > 100);
}

#[inline(never)]
fn catcher(round: usize) -> bool {
    black_box(panic::catch_unwind(|| fails(round)).is_err())
}

#[inline(never)]
fn looker() -> bool {
    black_box(Backtrace::force_capture());
    true
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    println!("calls catcher {}", (0..20).filter(|&round| catcher(round)).count());
    println!("calls looker {}", (0..10).filter(|_| looker()).count());
}
