// A Go server that does what each request's query string says. See docs/incidents.md.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

var sum int
var leaked atomic.Int64

//go:noinline
func fetch(reply http.ResponseWriter, url string) {
	upstream, err := http.Get(url)
	if err != nil {
		log.Fatal(err)
	}
	defer upstream.Body.Close()
	body, _ := io.ReadAll(upstream.Body)
	reply.Write(body)
}

//go:noinline
func pause(length time.Duration) {
	time.Sleep(length)
}

//go:noinline
func crunch(length time.Duration) {
	for began := time.Now(); time.Since(began) < length; {
		for i := 0; i < 100000; i++ {
			sum += i
		}
	}
}

//go:noinline
func forgotten(results chan int) {
	results <- sum
}

//go:noinline
func leak(length time.Duration) {
	results := make(chan int)
	for i := 0; i < 200; i++ {
		go forgotten(results)
		leaked.Add(1)
	}
	time.Sleep(length)
}

func handle(reply http.ResponseWriter, request *http.Request) {
	query := request.URL.Query()
	if port := query.Get(os.Getenv("INCIDENT_SERVER")); port != "" {
		fetch(reply, "http://127.0.0.1:"+port+request.RequestURI)
		return
	}
	ms, _ := strconv.Atoi(query.Get("ms"))
	began := time.Now()
	switch query.Get("do") {
	case "pause":
		pause(time.Duration(ms) * time.Millisecond)
	case "crunch":
		crunch(time.Duration(ms) * time.Millisecond)
	case "leak":
		leak(time.Duration(ms) * time.Millisecond)
	case "nothing":
	default:
		reply.WriteHeader(http.StatusNotFound)
	}
	fmt.Fprintf(reply, "%d 0 %d", time.Since(began).Microseconds(), leaked.Load())
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(handle)))
}
