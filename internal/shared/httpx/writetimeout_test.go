package httpx

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestWriteTimesOutOnlyWhenClientStopsReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		go func() {
			for range 5 {
				time.Sleep(writeTimeout * 2 / 3)
				_, _ = client.Read(make([]byte, 1))
			}
		}()
		n, err := writeTimeoutConn{Conn: server}.Write([]byte("0123456789"))
		if n != 5 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("wrote %d bytes with error %v, expected 5 and a timeout", n, err)
		}
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the client's Read returned %v, expected EOF", err)
		}
	})
}
