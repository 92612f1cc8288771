// An HTTP server whose handlers wait for database/sql's pool, a mutex and a timer, beside idle
// connections. It is its own client. Each handler prints its name and its goroutine's id.
package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"time"
)

const wait = 3 * time.Second

// A database whose connections can do nothing but be held.
type database struct{ driver.Conn }

func (database) Connect(context.Context) (driver.Conn, error) { return database{}, nil }
func (database) Driver() driver.Driver                        { return nil }

var (
	pool  = sql.OpenDB(database{})
	mutex sync.Mutex
)

func borrow() {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	if _, err := pool.Conn(ctx); !errors.Is(err, context.DeadlineExceeded) {
		panic(err)
	}
}

func lock() {
	time.AfterFunc(wait, mutex.Unlock)
	mutex.Lock()
}

func pause() {
	time.Sleep(wait)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	pool.SetMaxOpenConns(1)
	must(pool.Conn(context.Background()))
	mutex.Lock()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	handlers := map[string]func(){"borrow": borrow, "lock": lock, "pause": pause}
	go http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		name := request.URL.Path[1:]
		fmt.Printf("%s=%s\n", name, strings.Fields(string(debug.Stack()))[1])
		handlers[name]()
	}))
	var connections []net.Conn
	for i := 0; i < 20; i++ {
		connections = append(connections, must(net.Dial("tcp", listener.Addr().String())))
	}
	for i, name := range []string{"borrow", "lock", "pause"} {
		fmt.Fprintf(connections[i], "GET /%s HTTP/1.1\r\nHost: app\r\n\r\n", name)
	}
	for _, connection := range connections[:3] {
		must(connection.Read(make([]byte, 256)))
	}
	for _, connection := range connections {
		connection.Close()
	}
}
