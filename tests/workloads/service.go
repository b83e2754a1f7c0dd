// A Go process for sonde to join, which takes its words as joined.c does. Its arguments are words to do first.
// All the while, goroutines collect garbage, grow their stacks and are preempted, and check their results.
package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
)

type node struct {
	value int
	next  *node
}

//go:noinline
func descend(depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth == 1 {
		return 1
	}
	return descend(depth-1) + room[depth%64]/depth
}

// This has no check of the stack, so a goroutine can be preempted within its first bytes.
//
//go:noinline
func mix(a, b int) int { return (a^b)*3 + b }

//go:noinline
func churn(a, b int) int { return (a^b)*3 + b }

//go:noinline
func valueOf(n *node) int { return n.value }

//go:noinline
func heavy(rounds int) int {
	sum := 0
	for start := time.Now(); time.Since(start) < time.Duration(rounds)*time.Millisecond; {
		for i := 0; i < 100000; i++ {
			sum += i ^ sum>>3
		}
	}
	return sum
}

//go:noinline
func light(rounds int) int { return heavy(rounds) + 1 }

var total int

// This is inlined wherever it is called by name.
func add(amount int) { total += amount }

var addIndirectly = add

func check(isRight bool) {
	if !isRight {
		fmt.Printf("failed: a wrong result in %s\n", debug.Stack())
		os.Exit(1)
	}
}

func survivesNil() (recovered bool) {
	defer func() { recovered = recover() != nil && strings.Contains(string(debug.Stack()), "main.valueOf") }()
	return valueOf(nil) < 0
}

func listSum(length int) int {
	var head *node
	for i := 1; i <= length; i++ {
		head = &node{i, head}
	}
	sum := 0
	for ; head != nil; head = head.next {
		sum += valueOf(head)
	}
	return sum
}

func startChurning() {
	debug.SetGCPercent(1)
	check(pprof.StartCPUProfile(io.Discard) == nil)
	for i := 0; i < 4; i++ {
		go func() {
			for {
				// These numbers pass through the addresses of the program and its stubs.
				for j := 0; j < 5000000; j++ {
					check(churn(j, 5) == (j^5)*3+5)
				}
			}
		}()
	}
	go func() {
		for {
			done := make(chan bool)
			go func() {
				runtime.LockOSThread() // The thread then ends with the goroutine.
				done <- listSum(2000) == 2001000 && survivesNil()
			}()
			check(<-done)
			runtime.GC()
		}
	}()
}

func work() {
	var group sync.WaitGroup
	for i := 0; i < 8; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			check(descend(1000) == 1000)
			for j := 0; j < 100000; j++ {
				check(mix(j, 1) == (j^1)*3+1)
			}
			check(survivesNil())
		}()
	}
	group.Wait()
	fmt.Println("calls main.descend 8000\ncalls main.mix 800000")
}

func obey(word string) {
	switch word {
	case "churn":
		startChurning()
	case "work":
		work()
	case "add":
		for i := 0; i < 100; i++ {
			add(i)
		}
		addIndirectly(1)
		fmt.Println("calls main.add 101")
	case "spend":
		heavy(600)
		light(200)
	case "exec":
		child := exec.Command(os.Args[0], "work", "exit")
		child.Stdout = os.Stdout
		check(child.Run() == nil)
	case "exit":
		os.Exit(0)
	}
}

func main() {
	for _, word := range os.Args[1:] {
		obey(word)
	}
	ask, _ := os.OpenFile("ask", os.O_RDWR, 0)
	answer, _ := os.OpenFile("answer", os.O_RDWR, 0)
	fmt.Println("ready")
	for {
		var word string
		_, failure := fmt.Fscan(ask, &word)
		check(failure == nil)
		obey(word)
		fmt.Fprintln(answer, "done")
	}
}
