// Passes strings in each way that Rust has, and prints the line that a trace must show for each call.
use std::hint::black_box;

#[inline(never)]
fn shown_slice(name: &str, n: i32) -> usize {
    black_box(name).len() + black_box(n) as usize
}

#[inline(never)]
fn shown_owned(n: i32, name: String) -> String {
    format!("{name}{n}")
}

#[inline(never)]
fn shown_borrowed(name: &String, boxed: Box<str>) -> &str {
    &black_box(name)[black_box(boxed).len()..]
}

// With optimisation the first parameter is not passed at all, and the second takes its registers.
#[inline(never)]
fn half_used(_unused: &str, used: &str) {
    println!("half_used {used}");
}

fn main() {
    // No NUL follows the bytes of a part of a string.
    for name in [&"abcdef"[..3], "", "two\nlines"] {
        let result = shown_slice(black_box(name), black_box(7));
        println!("line strings::shown_slice(name={name:?}, n=7) = {result}");
    }
    for name in ["hello", ""] {
        black_box(shown_owned(black_box(42), black_box(name.to_string())));
        println!("line strings::shown_owned(n=42, name={name:?}) = {{...}}");
    }
    let name = String::from("borrowed");
    let result = shown_borrowed(black_box(&name), black_box("box".into()));
    println!("line strings::shown_borrowed(name={name:?}, boxed=\"box\") = {result:?}");
    half_used(black_box("first"), black_box("second"));
}
