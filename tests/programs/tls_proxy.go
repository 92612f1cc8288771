// An HTTPS server that answers each request with a GET of the same path from an HTTPS upstream.
// Usage: tls_proxy UPSTREAM_PORT, in a folder that has cert.pem and key.pem.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
)

// Many servers wrap their connections, to count or limit them.
type wrappedConnection struct {
	net.Conn
	number int
}

type wrappingListener struct{ net.Listener }

func (listener wrappingListener) Accept() (net.Conn, error) {
	connection, err := listener.Listener.Accept()
	return &wrappedConnection{Conn: connection}, err
}

func main() {
	client := http.Client{Transport: &http.Transport{
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		MaxIdleConnsPerHost: 16,
	}}
	forward := func(reply http.ResponseWriter, request *http.Request) {
		io.Copy(io.Discard, request.Body)
		answer, err := client.Get("https://127.0.0.1:" + os.Args[1] + request.RequestURI)
		if err != nil {
			panic(err)
		}
		defer answer.Body.Close()
		io.Copy(reply, answer.Body)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Printf("port=%d\n", listener.Addr().(*net.TCPAddr).Port)
	panic(http.ServeTLS(wrappingListener{listener}, http.HandlerFunc(forward), "cert.pem", "key.pem"))
}
