// Spends nearly all of its time in Go's collector, or with the argument "compute" none of it.
package main

import (
	"os"
	"runtime/debug"
	"syscall"
)

type node struct{ next *node }

var kept *node
var litter []byte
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
	debug.SetGCPercent(1)
	for used() < 700e6 {
		for i := 0; i < 20 && kept != nil; i++ {
			litter = make([]byte, 64<<10)
		}
		for i := 0; i < 100000; i++ {
			sum += i
		}
	}
}
