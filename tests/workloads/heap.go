// Writes a heap profile with every allocation in it: keep() holds 30 blocks of 4 KiB, and churn() has dropped
// 500 of 1 KiB.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [30]*[4096]byte
var latest *[1024]byte

//go:noinline
func keep(i int) { kept[i] = new([4096]byte) }

//go:noinline
func churn() { latest = new([1024]byte) }

func main() {
	runtime.MemProfileRate = 1
	for i := range kept {
		keep(i)
	}
	for i := 0; i < 500; i++ {
		churn()
	}
	latest = nil
	runtime.GC()
	runtime.GC()
	file, err := os.Create(os.Args[1])
	if err != nil || pprof.WriteHeapProfile(file) != nil {
		os.Exit(1)
	}
}
