// Leaves goroutines waiting in many ways, and prints each one's stack from Go's own profile. Then
// reads its standard input to the end.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

var never = make(chan int)

func leak() { <-never }

func inlined() { leak() }

func choose(other chan int) {
	select {
	case <-never:
	case other <- 1:
	}
}

//go:noinline
func descend(depth int, lock *sync.Mutex) int {
	var pad [200]int
	pad[depth] = depth
	if depth == 0 {
		lock.Lock()
		return 0
	}
	return descend(depth-1, lock) + pad[depth]
}

func readPipe() {
	ends := make([]int, 2)
	if syscall.Pipe(ends) == nil {
		_, _ = syscall.Read(ends[0], make([]byte, 1))
	}
}

func accept() {
	if listener, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
		_, _ = listener.Accept()
	}
}

func profile() []string {
	records := make([]runtime.StackRecord, 1000)
	count, _ := runtime.GoroutineProfile(records)
	var stacks []string
	for _, record := range records[:count] {
		var places [][]any
		frames := runtime.CallersFrames(record.Stack())
		for more := true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			if frame.Function != "runtime.goexit" {
				places = append(places, []any{frame.Function, frame.File, frame.Line})
			}
		}
		if text, _ := json.Marshal(places); !strings.Contains(string(text), "main.profile") {
			stacks = append(stacks, string(text))
		}
	}
	return stacks
}

// Whether all goroutines but this one wait, and two of them in a syscall.
func isSettled() bool {
	text := make([]byte, 1<<20)
	all := string(text[:runtime.Stack(text, true)])
	return !strings.Contains(all, "[runnable") && strings.Count(all, "[syscall") == 2 &&
		strings.Contains(all, "[IO wait")
}

func main() {
	var lock sync.Mutex
	var finished sync.WaitGroup
	lock.Lock()
	for i := 0; i < 150; i++ {
		go inlined()
		go inlined()
		finished.Add(1)
		go finished.Done()
	}
	for i := 0; i < 7; i++ {
		go choose(make(chan int))
	}
	go descend(20, &lock)
	go time.Sleep(time.Hour)
	go readPipe()
	go accept()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
	finished.Wait()
	runtime.GC()
	for calm := 0; calm < 2; time.Sleep(10 * time.Millisecond) {
		if isSettled() {
			calm++
		}
	}
	fmt.Println(strings.Join(profile(), "\n"))
	fmt.Println("ready=1")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
