// Spends nearly all of its time in Go's collector, or with the argument "compute" none of it.
package main

import (
	"os"
	"runtime"
	"syscall"
)

type node struct{ next *node }

var kept *node
var sum int

func used() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano()
}

func main() {
	for i := 0; i < 200000 && os.Args[1] != "compute"; i++ {
		kept = &node{kept}
	}
	for used() < 700e6 {
		if kept != nil {
			runtime.GC()
		}
		for i := 0; i < 100000; i++ {
			sum += i
		}
	}
}
