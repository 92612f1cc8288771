// Makes syscalls, sleeps and computes in several goroutines. Each marks a syscall with a path that
// has its own id and its creator's, as runtime.Stack gives them.
package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"sync"
	"syscall"
	"time"
)

var identity = regexp.MustCompile(`(?s)^goroutine (\d+) (?:.* in goroutine (\d+))?`)

func mark() string {
	text := make([]byte, 4096)
	ids := identity.FindSubmatch(text[:runtime.Stack(text, false)])
	_ = syscall.Access(fmt.Sprintf("/absent/%s/%s", ids[1], ids[2]), 0)
	return string(ids[1])
}

// time.Now runs in the vDSO, on the system stack.
func spin() {
	for start := time.Now(); time.Since(start) < 150*time.Millisecond; {
	}
}

func spinFirst() { fmt.Printf("main.spinFirst=%s\n", mark()); spin() }

func spinSecond() { fmt.Printf("main.spinSecond=%s\n", mark()); spin() }

func nap() {
	fmt.Printf("main.nap=%s\n", mark())
	for i := 0; i < 5; i++ {
		_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 5e6}, nil)
	}
}

func hang() {
	fmt.Printf("main.hang=%s\n", mark())
	_, _ = syscall.Read(0, make([]byte, 1))
}

func main() {
	var all sync.WaitGroup
	start := func(work func()) {
		all.Add(1)
		go func() { defer all.Done(); work() }()
	}
	mark()
	if len(os.Args) > 1 {
		start(hang)
		all.Wait()
		return
	}
	for i := 0; i < 50; i++ {
		start(func() { mark(); start(func() { runtime.Gosched(); mark() }) })
	}
	start(spinFirst)
	start(spinSecond)
	start(nap)
	all.Wait()
}
