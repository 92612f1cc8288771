// A relay for relay.py.
package main

import (
	"fmt"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

func fetch(path string) {
	reply, err := http.Get("http://127.0.0.1:" + os.Args[1] + path)
	if err != nil {
		log.Fatal(err)
	}
	reply.Body.Close()
}

func handle(_ http.ResponseWriter, request *http.Request) {
	if strings.HasPrefix(request.URL.Path, "/pause") {
		time.Sleep(time.Duration(rand.Intn(10000)) * time.Microsecond)
	} else {
		fetch(request.URL.Path)
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	go func() {
		for range time.Tick(5 * time.Millisecond) {
			fetch("/poll")
		}
	}()
	log.Fatal(http.Serve(listener, http.HandlerFunc(handle)))
}
