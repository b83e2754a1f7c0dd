// Calls two instances each of a generic function and of a generic type's method, and a plain method.
use std::fmt::Debug;

struct Stack<T>(Vec<T>);
struct Plain(usize);

#[inline(never)]
fn weigh<T: Debug>(value: T) -> usize {
    format!("{:?}", value).len()
}

impl<T> Stack<T> {
    #[inline(never)]
    fn push(&mut self, value: T) {
        self.0.push(value)
    }
}

impl Plain {
    #[inline(never)]
    fn poke(&mut self, by: usize) {
        self.0 += format!("{}", by).len()
    }
}

fn main() {
    let (mut bytes, mut words, mut plain) = (Stack(Vec::new()), Stack(Vec::new()), Plain(0));
    for i in 0..6u8 {
        bytes.push(i);
        words.push(weigh(i) + weigh(Some(i)));
        plain.poke(weigh(i));
    }
    assert!(bytes.0.len() == words.0.len() && plain.0 == 6);
    println!("calls generics::weigh 18\ncalls generics::Stack::push 12\ncalls generics::Plain::poke 6");
}
