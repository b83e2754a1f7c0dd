// Functions with each kind of result, and goroutines whose calls overlap on one thread.
package main

import (
	"errors"
	"runtime"
	"sync"
)

type point struct{ x, y int32 }

var total int

//go:noinline
func nothing(n int) { total += n }

//go:noinline
func narrow(n int) int8 { return int8(n) }

//go:noinline
func named(n int) (doubled int) { return 2 * n }

//go:noinline
func isOdd(n int) bool { return n%2 == 1 }

//go:noinline
func half(n int) float64 { return float64(n) / 2 }

//go:noinline
func corner(n int32) point { return point{n, n + 1} }

//go:noinline
func triple(n int) [3]int { return [3]int{n, n, n} }

//go:noinline
func word(n int) string { return "abcdef"[:n] }

//go:noinline
func divide(n, by int) (int, error) {
	if by == 0 {
		return 0, errors.New("by zero")
	}
	return n / by, nil
}

//go:noinline
func split(n int) (half float64, whole int) { return float64(n) / 2, n / 2 }

//go:noinline
func await(turn chan bool) { <-turn }

// Each request begins before the next, and ends before it too.
//
//go:noinline
func request(id int, begun, turn chan bool) int {
	begun <- true
	await(turn)
	return id
}

func main() {
	runtime.GOMAXPROCS(1)
	nothing(7)
	narrow(0x1ff)
	named(21)
	isOdd(0x101)
	half(7)
	corner(3)
	triple(5)
	word(3)
	divide(12, 4)
	split(9)

	var turns [3]chan bool
	var ended [3]sync.WaitGroup
	begun := make(chan bool)
	for i := range turns {
		turns[i] = make(chan bool)
		ended[i].Add(1)
		go func(i int) {
			request(i+1, begun, turns[i])
			ended[i].Done()
		}(i)
		<-begun
	}
	for i := range turns {
		turns[i] <- true
		ended[i].Wait()
	}
}
