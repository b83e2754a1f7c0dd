// Passes strings in each way that Go has, and prints the line that a trace must show for each call.
package main

import (
	"fmt"
	"strings"
)

type label string

type parcel struct {
	to     string
	weight int
}

var total int

//go:noinline
func shownFirst(name string, n int) int { return len(name) + int(strings.Count(name, "a")) + n }

//go:noinline
func shownTail(skip int, name label) string { return string(name[skip:]) }

// The last of these find no registers, and go on the stack.
//
//go:noinline
func shownMany(a, b, c, d, e string) { total += strings.Count(a+b+c+d+e, "a") }

//go:noinline
func sent(p *parcel) { total += p.weight }

func main() {
	// No NUL follows the bytes of a part of a string.
	for _, name := range []string{"abcdef"[:3], "", "two\nlines"} {
		fmt.Printf("line main.shownFirst(name=%q, n=7) = %d\n", name, shownFirst(name, 7))
	}
	long := strings.Repeat("x", 200)
	fmt.Printf("line main.shownFirst(name=%q..., n=0) = %d\n", long[:128], shownFirst(long, 0))
	fmt.Printf("line main.shownTail(skip=2, name=\"hello\") = %q\n", shownTail(2, "hello"))
	shownMany("a", "bb", "c", "dd", "e")
	fmt.Println(`line main.shownMany(a="a", b="bb", c="c", d="dd", e="e")`)
	sent(&parcel{"Oslo", 3})
}
