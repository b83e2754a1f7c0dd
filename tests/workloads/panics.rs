// Catches panics that unwind through hooked frames.
use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static DROPPED: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicUsize = AtomicUsize::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn descend(depth: usize) {
    CALLS.fetch_add(1, Relaxed);
    let _guard = Guard;
    if depth == 0 {
        panic!("through the hooks");
    }
    descend(depth - 1);
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let caught = (0..50).filter(|&depth| panic::catch_unwind(|| descend(depth)).is_err()).count();
    assert!(std::thread::spawn(|| descend(3)).join().is_err());
    println!("caught {} and dropped {}", caught, DROPPED.load(Relaxed));
    println!("calls panics::descend {}", CALLS.load(Relaxed));
}
