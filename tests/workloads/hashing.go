// Spends its time in assembly, in a leaf without a frame, and on the runtime's own stack, for as many rounds as
// its argument says.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
)

var sink int
var kept []byte

//go:noinline
func hashBody(body []byte) byte { return sha256.Sum256(body)[0] }

//go:noinline
func leaf(rounds int) (sum int) {
	for i := 0; i < rounds; i++ {
		sum += i*i ^ sum
	}
	return
}

//go:noinline
func aboveLeaf() { sink += leaf(2000000) }

// The runtime takes large blocks from the heap on its system stack.
//
//go:noinline
func allocate() {
	for i := 0; i < 300; i++ {
		kept = make([]byte, 40000)
	}
}

func main() {
	rounds, _ := strconv.Atoi(os.Args[1])
	body := make([]byte, 1<<20)
	for i := 0; i < rounds; i++ {
		body[0] = hashBody(body)
		aboveLeaf()
		allocate()
	}
	fmt.Println("calls main.leaf", rounds)
}
