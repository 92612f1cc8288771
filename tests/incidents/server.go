// A Go server that does what each request's query string says. See docs/incidents.md.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"
)

var sum int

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
	case "nothing":
	default:
		reply.WriteHeader(http.StatusNotFound)
	}
	fmt.Fprintf(reply, "%d 0 0", time.Since(began).Microseconds())
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(handle)))
}
