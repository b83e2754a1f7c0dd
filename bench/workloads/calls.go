// usage: calls N. The same as calls.c: calls a tiny function N times and prints the time per call.
package main

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

//go:noinline
func leaf(x int) int { return (x+3)*5 + x>>7 }

func main() {
	n, _ := strconv.Atoi(os.Args[1])
	start := time.Now()
	for i := 0; i < n; i++ {
		leaf(i)
	}
	fmt.Printf("ns/call %.2f\n", float64(time.Since(start).Nanoseconds())/float64(n))
}
