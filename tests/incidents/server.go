// A Go server that does what each request's query string says. See docs/incidents.md.
package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"
)

var sum int
var leaked atomic.Int64

var pool *sql.DB

// The pid of the PostgreSQL backend of the pool's only connection.
var backend atomic.Int64

// postgres is as much of a driver as database/sql needs to run a statement. Go's library has none.
type postgres struct{ net.Conn }

func (postgres) Open(address string) (driver.Conn, error) {
	socket, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	socket.Write(withLength("\x00\x03\x00\x00user\x00shop\x00database\x00postgres\x00\x00"))
	return postgres{socket}, readReply(socket)
}

func (postgres) Prepare(string) (driver.Stmt, error) { return nil, errors.New("not supported") }
func (postgres) Begin() (driver.Tx, error)           { return nil, errors.New("not supported") }

func (server postgres) Exec(statement string, _ []driver.Value) (driver.Result, error) {
	server.Write(append([]byte("Q"), withLength(statement+"\x00")...))
	return driver.ResultNoRows, readReply(server.Conn)
}

func withLength(body string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body)+4)), body...)
}

// Reads PostgreSQL's messages until it is ready for the next statement.
//
//go:noinline
func readReply(socket net.Conn) error {
	for head := make([]byte, 5); head[0] != 'Z'; {
		if _, err := io.ReadFull(socket, head); err != nil {
			return err
		}
		body := make([]byte, binary.BigEndian.Uint32(head[1:])-4)
		if _, err := io.ReadFull(socket, body); err != nil {
			return err
		}
		switch head[0] {
		case 'K':
			backend.Store(int64(binary.BigEndian.Uint32(body)))
		case 'E':
			return errors.New(string(body))
		}
	}
	return nil
}

//go:noinline
func holdPool(length time.Duration) {
	if _, err := pool.Exec(fmt.Sprintf("select pg_sleep(%f) as holder", length.Seconds())); err != nil {
		log.Fatal(err)
	}
}

//go:noinline
func borrow() {
	connection, err := pool.Conn(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	connection.Close()
}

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
	began, third := time.Now(), int64(0)
	switch query.Get("do") {
	case "pause":
		pause(time.Duration(ms) * time.Millisecond)
	case "crunch":
		crunch(time.Duration(ms) * time.Millisecond)
	case "leak":
		leak(time.Duration(ms) * time.Millisecond)
		third = leaked.Load()
	case "hold_pool":
		holdPool(time.Duration(ms) * time.Millisecond)
		third = backend.Load()
	case "borrow":
		borrow()
	case "nothing":
	default:
		reply.WriteHeader(http.StatusNotFound)
	}
	fmt.Fprintf(reply, "%d 0 %d", time.Since(began).Microseconds(), third)
}

func main() {
	sql.Register("postgres", postgres{})
	pool, _ = sql.Open("postgres", "127.0.0.1:"+os.Getenv("POSTGRES_PORT"))
	pool.SetMaxOpenConns(1)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(handle)))
}
