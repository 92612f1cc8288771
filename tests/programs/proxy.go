// A server that answers each request by querying the upstream address in its argument.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	http.Serve(listener, http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		if upstream, err := net.Dial("tcp", os.Args[1]); err == nil {
			defer upstream.Close()
			io.Copy(reply, upstream)
		}
	}))
}
