// Calls getppid below inlined functions, and prints what Go itself says of its callers.
// With an argument, it keeps the allocator and the garbage collector busy instead.
package main

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

//go:noinline
func tell() {
	addresses := make([]uintptr, 32)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		fmt.Println(frame.Function, frame.File, frame.Line)
	}
}

type basket struct{ parent int }

//go:noinline
func (b *basket) leaf() { tell(); b.parent = syscall.Getppid() }

func inner(b *basket) { b.leaf() }

func folded(b *basket) { inner(b) }

//go:noinline
func outer(done chan int) {
	b := &basket{}
	folded(b)
	done <- b.parent
}

type tree struct{ left, right *tree }

func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

var kept [8]*tree

func main() {
	if len(os.Args) > 1 {
		for round := 0; round < 400; round++ {
			kept[round%len(kept)] = grow(16)
		}
		return
	}
	done := make(chan int)
	go outer(done)
	<-done
}
